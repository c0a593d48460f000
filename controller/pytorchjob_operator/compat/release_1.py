"""Names of release 1 that need more than a new path."""

import asyncio
import re
from dataclasses import dataclass
from typing import ClassVar

from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.policy.crash_logs.log_tail import LogTail, read_log_tail
from pytorchjob_operator.policy.probes import LogRequest
from pytorchjob_operator.runtime.probes.log_ends import read_log_end

CHILD_SIGNAL = re.compile(r"Signal \d+ \((SIG(?!ABRT|TERM)[A-Z]+)\) received")


@dataclass(frozen=True, slots=True)
class LastWords:
    """It serves wherever a LogTail does."""

    lines: tuple[str, ...]
    error: str
    is_echo: bool
    is_unclear: bool
    is_cut: bool
    is_collective_timeout: bool = False
    signal: str = ""
    launcher: ClassVar[None] = None
    rank: ClassVar[None] = None
    place: ClassVar[str] = ""
    raised_at: ClassVar[None] = None

    @property
    def is_peer_failure(self) -> bool:
        return self.is_echo


def _as_last_words(tail: LogTail) -> LastWords:
    flags = tail.is_peer_failure, tail.is_unclear, tail.is_cut, tail.is_collective_timeout
    return LastWords(tail.lines, tail.error, *flags, tail.signal)


def read_last_words(text: str) -> LastWords:
    return _as_last_words(read_log_tail(text))


async def read_longer_logs(client: Client, namespace: str, wanted: list[LogRequest]) -> dict[str, LastWords]:
    ends = await asyncio.gather(*(read_log_end(client, namespace, log) for log in wanted))
    return {log.tail: _as_last_words(end.tail) for log, end in zip(wanted, ends, strict=True)}
