"""Attempts that fail without losing a pod: they do not start, or they stall."""

from dataclasses import replace

from pytorchjob_operator.agent.figures import Stall
from pytorchjob_operator.api.reasons import Reason
from pytorchjob_operator.policy.judge.findings import Healthy, Judgement, StallUnknown
from pytorchjob_operator.policy.judge.live import stalled_at
from pytorchjob_operator.policy.judge.recovery import end_attempt
from pytorchjob_operator.policy.observe.causes import CauseKind
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.observe.live import (
    FAILURES_TO_GIVE_UP,
    last_poll,
    live_stall,
    rank_of_pod,
    suspect_of,
)
from pytorchjob_operator.policy.observe.rank_state import Lost, Starting
from pytorchjob_operator.policy.probes import MOST_LOGS_READ, LastLinesRequest, LogReading

UNREADABLE_LOG_RETRY_SECONDS = 30


def judge_timeouts(group: Group) -> Judgement:
    return _stall(group) if group.has_run else _late_start(group)


def _time_out(group: Group, reason: Reason, rank: int | None, stall: Stall | None = None) -> Judgement:
    """`rank` is the one to name, if any. Rank 0's restartPolicy decides."""
    pod = None if rank is None else group.current_pods[rank]
    role = group.attempt.shape.slot(0)[0]
    loss = Lost(rank or 0, role, CauseKind.OWN_ERROR, reason, pod, pod.node if pod else "", stall=stall)
    return Judgement(end_attempt(group, loss))


def _late_start(group: Group) -> Judgement:
    limit, opened_at = group.job.options.start_deadline_seconds, group.attempt.opened_at
    if limit is None or opened_at is None:
        return Judgement(Healthy())
    if group.now < opened_at + limit:
        return Judgement(Healthy(), opened_at + limit)
    blocked = (
        rank for rank, state in enumerate(group.ranks) if isinstance(state, Starting) and state.blocker
    )
    return _time_out(group, Reason.START_DEADLINE_EXCEEDED, next(blocked, None))


def _stall(group: Group) -> Judgement:
    attempt, limit = group.attempt, group.job.options.stall_timeout_seconds
    if limit is None or not group.training or group.ranks_up < group.ranks_needed:
        return Judgement(Healthy())
    poll = last_poll(group)
    if poll and (due_at := stalled_at(group)) is not None:
        return _idle(group) if poll[1].taken_at >= due_at else Judgement(Healthy())
    if _awaits_live_figures(group) or attempt.stall_unknown == StallUnknown.BUFFERED_PROGRESS_BAR:
        return Judgement(Healthy())
    return _silence(group, limit)


def _idle(group: Group) -> Judgement:
    stall = live_stall(group)
    suspect = suspect_of(stall) if stall else None
    rank = rank_of_pod(group, suspect.pod) if suspect else None
    return _time_out(group, Reason.STALLED, rank, stall or Stall())


def _awaits_live_figures(group: Group) -> bool:
    """A job whose steps have been counted may well be silent, so its logs cannot stand in for them."""
    progress, poll = group.status.progress, last_poll(group)
    has_stepped = (
        progress is not None
        and progress.updated_at >= int(group.attempt.opened_at or 0)
        and progress.steps_per_second > 0
    )
    is_unanswered = poll is None or 0 < poll[1].failures < FAILURES_TO_GIVE_UP
    return has_stepped and is_unanswered and 0 in group.training


def _silence(group: Group, limit: int) -> Judgement:
    attempt = group.attempt
    answered, reading = _last_reading(group)
    lines = reading.last_lines if reading else {}
    started = (group.current_pods[rank].training.running_since or 0 for rank in group.training)
    due_at = max(attempt.running_at or group.now, *started, *lines.values()) + limit
    unknown = _why_unknown(reading) if reading else None
    if reading and unknown:
        retry = UNREADABLE_LOG_RETRY_SECONDS if unknown is StallUnknown.UNREADABLE else limit
        due_at = max(due_at, reading.taken_at + retry)
    healthy = Judgement(Healthy(unknown, reading.error if reading else ""), requests=answered)
    if group.now < due_at:
        return replace(healthy, look_again_at=due_at)
    ranks = _sample(sorted(group.training))
    if reading is None or reading.taken_at < due_at:
        pods = [group.current_pods[rank] for rank in ranks]
        containers = tuple((pod.name, pod.training.name) for pod in pods)
        request = LastLinesRequest(attempt.number, due_at, containers, reading)
        return replace(healthy, requests=(*answered, request))
    return _time_out(group, Reason.STALLED, min(ranks, key=lambda rank: lines.get(group.pod_name(rank), 0)))


def _last_reading(group: Group) -> tuple[tuple[LastLinesRequest, ...], LogReading | None]:
    """This attempt's, with the request that keeps it."""
    observed, number = group.observed, group.attempt.number
    asked = (r for r in observed.answers if isinstance(r, LastLinesRequest) and r.attempt == number)
    if request := max(asked, key=lambda request: request.due_at, default=None):
        return (request,), observed.answer_to(request)
    given = observed.log_reading
    return (), given if given and given.attempt == number else None


def _why_unknown(reading: LogReading) -> StallUnknown | None:
    """Silence is a stall only in a log that can be read, and to which the job writes whole lines."""
    if not reading.complete:
        return StallUnknown.UNREADABLE
    if reading.shows_progress_bar:
        return StallUnknown.PROGRESS_BAR
    return None if reading.last_lines else StallUnknown.NO_OUTPUT


def _sample(ranks: list[int]) -> list[int]:
    """Evenly spread, and with the first and last ranks, which are the ones that usually log."""
    if len(ranks) <= MOST_LOGS_READ:
        return ranks
    return [ranks[i * (len(ranks) - 1) // (MOST_LOGS_READ - 1)] for i in range(MOST_LOGS_READ)]
