"""What the operator and the agent tell each other. Orders go down in an annotation, and records come up as
termination messages.

A running pod keeps the agent that it began with, so these are stored formats: add keys, and change none.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from pytorchjob_operator.agent.codec import ITEM_TYPES, decode
from pytorchjob_operator.agent.codec import encode as encode

NAME = "pytorchjob-agent"
UNUSABLE_EXIT_CODE = 125
# All that the agent ever adds to a log.
WAITING_LINE = f"{NAME}: Waiting for the next attempt. To see the last one's log, add --previous."
REPLAY_LINE = f"{NAME}: This pod is being stopped. What follows is the log of its last attempt."

# An order's verbs. END: the job is over.
START, STOP, END = "start", "stop", "end"

# A record's states. RUNNING is what is left where the agent itself was killed.
RUNNING, EXITED, NOT_FOUND, UNUSABLE = "running", "exited", "not-found", "unusable"
# By an order, and by a SIGTERM from outside the container.
STOPPED, TERMINATED = "stopped", "terminated"

# A shell outlives these only as process 1, which no signal from inside its container can end.
SIGNALS_OWN_SHELL = re.compile(
    r"\bkill (-\S+ ){0,2}(0|\"?-?\$\$)(?![\w.])|\bpkill (-\S+ ){0,3}-([a-z0-9]*f|-full)"
    r"|\b(pkill|killall) (-\S+ ){0,3}(ba)?sh\b"
)


class AgentOptions(NamedTuple):
    # The first attempt of this pod, which needs no order.
    attempt: int = 0
    # Whether the kubelet restarts the container, and the agent holds the command back until it is ordered.
    in_place: bool = False
    # Whether the record may hold text that the job has written.
    with_text: bool = True
    # Rank 0's host names, separated by spaces, if the agent is to see that they lead to it after a restart.
    rank0_names: str = ""
    # The variables that change with each attempt, separated by spaces, less any that the template sets.
    attempt_variables: str = "PYTORCHJOB_ATTEMPT"
    # The operator's note of the spec from which the pod was made.
    digest: str = ""
    # For the live figures: rank 0's pod, the port of its agent, and the job's token. Port 0: none are kept.
    collector: str = ""
    port: int = 0
    token: str = ""


class Order(NamedTuple):
    verb: str = START
    attempt: int = 0
    # STOP: from SIGTERM to SIGKILL.
    grace_seconds: int = 30
    # START: empty unless the job is elastic.
    rendezvous_id: str = ""
    # The rest is the operator's own note of the container, as it was when the attempt was ordered.
    time: float = 0.0
    ended_runs: int = 0
    backoff_level: int = 0


class RankError(NamedTuple):
    """One process' uncaught exception, or the signal that killed it."""

    time: float = 0.0
    # -1 if it is not known.
    rank: int = -1
    exception: str = ""
    signal: str = ""
    # The user's innermost frame, as "FILE:LINE in FUNCTION", and the file of the innermost of all.
    place: str = ""
    raised_in: str = ""


class Record(NamedTuple):
    """How an attempt's command ended in one pod."""

    state: str = RUNNING
    attempt: int = 0
    exit_code: int = 0
    time: float = 0.0
    # UNUSABLE and NOT_FOUND: the reason.
    why: str = ""
    # Likeliest first.
    errors: tuple[RankError, ...] = ()
    # The crashes that an elastic torchrun has got over by itself, and the last of them.
    retries: int = 0
    retried_errors: tuple[RankError, ...] = ()
    # A later container has written the run's output to its own log.
    is_replayed: bool = False
    # How far the training had come.
    step: int = 0
    percent: int = -1
    first_step_time: float = 0.0
    last_step_time: float = 0.0


ITEM_TYPES.update(errors=RankError, retried_errors=RankError)


def decode_options(text: str) -> AgentOptions | None:
    return decode(AgentOptions, text)


def decode_order(text: str) -> Order | None:
    return decode(Order, text)


def join_message(record: Record, text: str) -> str:
    """The record comes first, since a kubelet cuts the end off the messages of a pod with many containers."""
    return f"{NAME} {encode(record)}\n{text}"


def split_message(message: str) -> tuple[Record | None, str]:
    """The record, if there is one, and the text below it."""
    if not message.startswith(NAME + " {"):
        return None, message
    heading, _, text = message.partition("\n")
    return decode(Record, heading[len(NAME) :]), text
