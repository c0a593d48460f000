"""What `run` shows: rank 0's output, what differs in the others', and of a failure only the root's traceback.

Whether a traceback is the root's, an echo or harmless shows only later. So from one on, a pod's lines wait.
"""

import re
import sys
import time
from argparse import Namespace
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache

from pytorchjob_operator.agent.wire.protocol import RANK0_LINE, REPLAY_LINE, WAITING_LINE
from pytorchjob_operator.api.reasons import Reason
from pytorchjob_operator.api.status import Failure
from pytorchjob_operator.cli.online.job_view import JobView
from pytorchjob_operator.cli.online.log_lines import Line
from pytorchjob_operator.cli.online.log_request import LogRequest
from pytorchjob_operator.cli.project.delivery import FOLDER
from pytorchjob_operator.cli.terminal import note

# For rank 0 to say the same first; for a failure to follow a traceback; and for the logs to follow a failure.
_LEAD_SECONDS, _DOUBT_SECONDS, _LAG_SECONDS = 0.5, 5, 1
# After an error that has reached the top of a process. torchrun gives the others 30 s to stop.
_DYING_SECONDS = 45
_MOST_WAITING = 5000
_PREFIX = re.compile(r"^\[rank\d+\]: ?")
_BEGINS = re.compile(r"Traceback \(most recent call last\):|  File \".*\", line \d+$")
_AT_THE_TOP = re.compile(r'  File ".*", line \d+(, in (<module>|_run_module_as_main))?$')
_JOINS = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_TORCHRUN_LOGS = re.compile(r"[IWE]\d{4} [\d:.]+ \d+ \S*torch/distributed/|\[[^]]*\] torch\.distributed\.")
_IN_TORCHRUN = re.compile(r'  File ".*torch/distributed/(run|launcher/api)\.py"')


@dataclass(slots=True)
class _Block:
    """A traceback with all that belongs to it, or one ordinary line."""

    lines: list[Line]
    is_traceback: bool
    # The line of its exception has come. More lines of the message may follow, or a chained traceback.
    has_exception: bool = False

    @property
    def is_torchruns(self) -> bool:
        return self.is_traceback and any(_IN_TORCHRUN.match(line.text) for line in self.lines[:20])


@dataclass(slots=True)
class _Waiting:
    blocks: list[_Block] = field(default_factory=list)
    since: float = 0
    lines: int = 0

    def add(self, line: Line) -> None:
        text, last = _PREFIX.sub("", line.text), self.blocks[-1] if self.blocks else None
        self.since, self.lines = self.since or time.monotonic(), self.lines + 1
        if last and last.is_traceback and _continues(last, line, text):
            last.has_exception = not _JOINS.match(text) and (last.has_exception or _is_exception(text))
            last.lines.append(line)
        else:
            self.blocks.append(_Block([line], bool(_BEGINS.match(text))))

    @property
    def has_traceback(self) -> bool:
        return any(block.is_traceback for block in self.blocks)

    @property
    def patience(self) -> float:
        """A script that goes on printing has got over its error."""
        last = next((block for block in reversed(self.blocks) if block.is_traceback), None)
        if last is None:
            return _LEAD_SECONDS
        is_uncaught = any(_AT_THE_TOP.match(_PREFIX.sub("", line.text)) for line in last.lines[:2])
        goes_on = self.blocks[-1].lines[-1].time - last.lines[-1].time > _DOUBT_SECONDS
        return _DYING_SECONDS if is_uncaught and not goes_on else _DOUBT_SECONDS


def _is_exception(text: str) -> bool:
    return bool(text[:1].strip()) and not _BEGINS.match(text)


def _continues(block: _Block, line: Line, text: str) -> bool:
    """The lines of one message are written at once."""
    if not block.has_exception or (block.is_torchruns and line.time - block.lines[-1].time < 0.5):
        return True
    is_quoted = block.lines[-1].text.endswith("Original Traceback (most recent call last):")
    return line.time - block.lines[-1].time < 0.002 and (is_quoted or not _BEGINS.match(text))


class ConciseLog(LogRequest):
    def __init__(self, arguments: Namespace, view: JobView) -> None:
        super().__init__(arguments, view)
        self._processes = int(view.job.nproc_per_node or 1)
        self._waiting: dict[int, _Waiting] = defaultdict(_Waiting)
        # By text: when rank 0's pod last began to say it, and how often it has since.
        self._seen: LRUCache[str, tuple[float, int]] = LRUCache(20_000)
        self._last_failure = view.status.failures[-1:]
        self._failed_at = self._troubled_at = 0.0
        self._has_left_out = self._has_shown_cause = False

    def show(self, rank: int, lines: list[Line]) -> None:
        waiting = self._waiting[rank]
        for line in lines:
            if line.text not in (WAITING_LINE, RANK0_LINE, REPLAY_LINE) and not _TORCHRUN_LOGS.match(
                line.text
            ):
                waiting.add(line)
        if waiting.lines > _MOST_WAITING or (rank == 0 and not waiting.has_traceback):
            self._release(rank, with_tracebacks=True)

    def follow(self, view: JobView, *, is_last: bool) -> None:
        now, status, attempt = time.monotonic(), view.status, view.status.attempt
        is_new = status.failures[-1:] != self._last_failure
        is_undecided = bool(attempt and attempt.first_failure_at)
        self._failed_at = (self._failed_at or now) if is_new else 0
        self._troubled_at = now if is_new or is_undecided or view.state == "Restarting" else self._troubled_at
        is_final = bool(attempt and (attempt.failed_at or attempt.held_since))
        if is_new and (is_last or (not is_final and now - self._failed_at > _LAG_SECONDS)):
            self._last_failure = status.failures[-1:]
            self._show_failure(view, status.failures[-1])
        elif (is_new or is_undecided) and not is_last:
            return
        for rank, waiting in sorted(self._waiting.items()):
            if is_last or now - waiting.since > waiting.patience:
                self._release(rank, with_tracebacks=waiting.since > self._troubled_at)
        if is_last and self._has_left_out:
            note("--- Repeats, other ranks' echoes and torchrun's report are left out. --all-logs shows all.")
        if not (is_final or status.conditions.verdict):
            super().follow(view, is_last=is_last)

    def shorten(self, message: str) -> str:
        """Without the lines that it quotes from the log, where those have been shown."""
        first, *quoted = message.split("\n")
        unseen = (line for line in quoted if not self._has_shown_cause and line not in self._seen)
        return _local("\n".join([first, *unseen]))

    def _show_failure(self, view: JobView, failure: Failure) -> None:
        shape, said = view.shape, failure.cause.message.partition("\n")[0]
        root = next((r for r in self._waiting if shape.pod_name(view.job.name, r) == failure.cause.pod), None)
        blocks = self._waiting[root].blocks if root is not None else []
        own = [block for block in blocks if block.is_traceback and not block.is_torchruns]

        def likeness(block: _Block) -> tuple[bool, bool]:
            texts = (_PREFIX.sub("", line.text) for line in block.lines)
            is_named = any(text[:40] in said for text in texts if _is_exception(text))
            return is_named, block.lines[0].text.startswith(f"[rank{failure.cause.rank}]")

        best = max(own, key=likeness, default=None)
        for rank in sorted(self._waiting):
            self._release(rank, with_tracebacks=False)
        self._has_shown_cause = best is not None and failure.cause.reason != Reason.RESTART_REQUESTED
        if best and self._has_shown_cause:
            print(*(_local(_PREFIX.sub("", line.text)) for line in best.lines), sep="\n", flush=True)

    def _release(self, rank: int, *, with_tracebacks: bool) -> None:
        for block in self._waiting.pop(rank, _Waiting()).blocks:
            is_wanted = with_tracebacks or not block.is_traceback
            if is_wanted and self._is_new(rank, block):
                lines = (Line(x.time, _local(x.text)) if block.is_traceback else x for x in block.lines)
                sys.stdout.writelines(self.format(rank, line) for line in lines)
            else:
                self._has_left_out = True
        sys.stdout.flush()

    def _is_new(self, rank: int, block: _Block) -> bool:
        """In rank 0's pod, each process may say the same within a moment. What it says again later is new."""
        text, said_at = "\n".join(_PREFIX.sub("", x.text) for x in block.lines)[:2000], block.lines[0].time
        is_known, (first_at, count) = text in self._seen, self._seen.get(text, (0.0, 0))
        if rank:
            self._seen[text] = first_at, count
            return not is_known
        is_repeat = said_at - first_at < 2 and 0 < count < self._processes
        self._seen[text] = (first_at, count + 1) if is_repeat else (said_at, 1)
        return not is_repeat and not (is_known and not count)


def _local(text: str) -> str:
    return text.replace(f"{FOLDER}/", f"{Path.cwd()}/")
