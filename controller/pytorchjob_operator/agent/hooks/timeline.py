"""Keeps the samples of a process that trains, or of a loader's worker, for the agent to collect."""

from __future__ import annotations

import os
import pickle
import random
import resource
import sys
import threading
import time
from typing import Any

from pytorchjob_operator.agent.hooks.stacks import Frame, read_stack

# Past this, nobody is collecting.
_MOST_BYTES = 4 * 1024 * 1024
_MOST_FRAMES, _FIRST_SECONDS = 200, 0.1
# Enough for the main thread to wake and take the GIL back.
_HAND_OVER_SECONDS = 0.0003
# A second look follows a sample that has waited for so long, unless the main thread may have moved on.
_WAIT_SECONDS, _FRESH_SECONDS = 0.001, 0.002


class Timeline:
    """Used by the sampler's thread alone."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._samples: list[tuple[Any, ...]] = []
        # The last sample's frames, its step, when it last trained, and whether it communicates.
        self._last: tuple[Any, ...] = ()
        self._due_at, self._seconds = time.monotonic() + _FIRST_SECONDS, 0.0
        # How long the last sample waited for the GIL, and how often this thread slept in that wait.
        self._delay, self._sleeps = 0.0, 0
        self._taken_at, self._cpu_seconds = 0.0, time.process_time()
        # Its own generator leaves the script's seed alone.
        self._jitter = random.Random()

    def wait_until_due(self, stopping: threading.Event, interval: float) -> bool:
        """False once the process is ending.

        Samples fall due whatever the training does, or they would lock to its steps. One that has waited for
        the GIL stands for all that fell due meanwhile. Such a wait shows as a second sleep of this thread.
        """
        # This thread's own write may have queued behind a save. That time belongs to what it saw before.
        if self._last and (missed := self._skip_to(time.monotonic(), interval)):
            self._samples.append((missed, 0.0, 0, False, *self._last))
        return self._wait_until(self._due_at, stopping, interval)

    def look_again(self, stopping: threading.Event, interval: float) -> None:
        """Right after a wait for the GIL. Of this second wait, both the start and the end are seen."""
        now = time.monotonic()
        is_of_use = self._last and self._delay >= _WAIT_SECONDS and now - self._taken_at < _FRESH_SECONDS
        if is_of_use and self._wait_until(now + _HAND_OVER_SECONDS, stopping, interval):
            self._last = _plain(read_stack()), *self._last[1:]
            self._samples.append((self._seconds, self._delay, self._sleeps, True, *self._last))

    def _wait_until(self, due_at: float, stopping: threading.Event, interval: float) -> bool:
        sleeps = _sleeps()
        if stopping.wait(max(due_at - time.monotonic(), 0)):
            return False
        self._taken_at, self._sleeps = time.monotonic(), _sleeps() - sleeps - 1
        self._delay = self._taken_at - due_at if self._sleeps > 0 else 0.0
        self._seconds = self._skip_to(self._taken_at, interval)
        return True

    def _skip_to(self, now: float, interval: float) -> float:
        """Returns the seconds that the samples due by then stand for."""
        due_at = self._due_at
        while self._due_at <= now:
            self._due_at += interval * self._jitter.uniform(0.5, 1.5)
        return self._due_at - due_at

    def add(self, stack: list[Frame], step: int, trained_at: float, *, is_communicating: bool) -> None:
        self._last = _plain(stack), step, trained_at, is_communicating
        self._samples.append((self._seconds, self._delay, self._sleeps, False, *self._last))

    def write(self, rank: int, *, is_worker: bool = False) -> None:
        """Each batch stands alone, since the agent takes the file away."""
        samples, self._samples = self._samples, []
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        if not samples:
            return
        torch = sys.modules["torch"]
        batch = {
            "time": time.time(),
            "rank": rank,
            "is_worker": is_worker,
            "samples": samples,
            "cpu_seconds": self._cpu_seconds - before,
            "library": os.path.dirname(os.__file__),
            "switch_seconds": sys.getswitchinterval(),
            "uses_gpu": any(
                getattr(vars(torch).get(name), "_initialized", False) for name in ("cuda", "xpu")
            ),
            "is_cpu_build": not (torch.version.cuda or getattr(torch.version, "hip", None)),
        }
        with open(self._path, "ab", buffering=0) as file:
            if file.tell() < _MOST_BYTES:
                file.write(pickle.dumps(batch, 4))


def _plain(stack: list[Frame]) -> tuple[tuple[Any, ...], ...]:
    """From the outermost."""
    return tuple((each.file, each.line, each.function, each.flags) for each in stack[:_MOST_FRAMES])[::-1]


def _sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
