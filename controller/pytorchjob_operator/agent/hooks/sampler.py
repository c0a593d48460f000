"""A thread that notes how far its process is, and where it stands."""

from __future__ import annotations

import _thread
import atexit
import collections
import contextlib
import faulthandler
import json
import os
import pickle
import signal
import sys
import threading
import time
from typing import Any

from pytorchjob_operator.agent.hooks import calls, recorder, stacks
from pytorchjob_operator.agent.hooks.steps import Steps
from pytorchjob_operator.agent.hooks.timeline import Timeline

# It has the stacks written, even while a thread holds the GIL.
STACK_SIGNAL = signal.SIGRTMIN + 11 if sys.platform == "linux" else 0
_SAMPLE_SECONDS, _WRITE_SECONDS = 0.125, 1
# For so long after the first step it samples twice as often, since its figures rest on few samples.
_EARLY_SECONDS = 300
# Of one core. If sampling costs more, it is done less often.
_MOST_SHARE = 0.004
# A rank that has stood still for this long is traced: if it seems to wait for others, and in any case.
_TRACE_SECONDS, _TRACE_ANYWAY_SECONDS = 4, 20
_MOST_FRAMES, _MOST_THREADS = 100, 16
# The share of time spent waiting is the median over so many periods, so that one odd period counts for
# little.
_PERIOD_SECONDS, _PERIODS = 10, 6
_WORKER_SAMPLE_SECONDS = 0.5


def start(folder: str) -> Sampler:
    """Called as torch is being imported, once its optimizers are."""
    torch, sampler = sys.modules["torch"], Sampler(folder, Steps())
    sampler.steps.follow(torch, sys.modules["torch.optim.optimizer"])
    recorder.turn_on(torch)
    sampler.begin()
    atexit.register(sampler.stop)
    os.register_at_fork(after_in_child=sampler.follow_fork)
    return sampler


class Sampler:
    def __init__(self, folder: str, steps: Steps, *, is_forked: bool = False) -> None:
        self.steps, self._folder, self._is_forked = steps, folder, is_forked
        self.run_log: Any = None
        # The last that it has had, and the last of its threads that died of an exception.
        self.last_rank = -1
        self.dead_thread: dict[str, Any] | None = None
        self._has_trained, steps.at_first_step = False, self._note_training
        self._path, self._pid = f"{folder}/{os.getpid()}", os.getpid()
        self._stopping, self._stopped = threading.Event(), threading.Event()
        self._recorder: recorder.FlightRecorder | None = None
        self._rank, self._world_size = -1, 0
        self._counters: dict[str, list[tuple[int, ...]]] = {}
        # When a step or a collective last began or ended; since when nothing of the kind has changed; since
        # when it waits for others; and when it was traced, if it has been since.
        self._active_at = self._still_since = self._traced_at = 0.0
        self._waiting_since: float | None = None
        self._was_in_a_call = False
        self._lines, self._moved_at = 0, 0.0
        self._history: collections.deque[tuple[float, int]] = collections.deque(maxlen=30)
        self._shares: collections.deque[float] = collections.deque(maxlen=_PERIODS)
        self._period: list[bool] = []
        self._period_ends_at = self._written_at = 0.0
        # The functions on the stack that may be saving, each with the step at which it was first seen.
        self._saves: dict[str, int] = {}
        self._timeline = Timeline(f"{self._path}.times")

    def begin(self) -> None:
        # Not a threading.Thread, which a script that joins all threads would wait for.
        _thread.start_new_thread(self._run, ())

    def follow_fork(self) -> None:
        """The children of a process that has not trained may become ranks. A rank's are only its helpers."""
        with contextlib.suppress(Exception):
            if not self.has_trained():
                Sampler.__init__(self, self._folder, self.steps, is_forked=True)
                self.begin()
            elif any(frame.file.endswith("torch/utils/data/dataloader.py") for frame in stacks.read_stack()):
                _thread.start_new_thread(_follow_worker, (self._folder, threading.Event()))

    @property
    def is_its_own_process(self) -> bool:
        """False in a helper that a rank has forked."""
        return os.getpid() == self._pid

    def has_trained(self) -> bool:
        """Whether it has joined a process group or taken a step. Joining also replaces the exception hook."""
        has_joined = self._rank >= 0 or getattr(sys.excepthook, "__name__", "") == "_distributed_excepthook"
        return self._has_trained or has_joined or self.steps.count > 0 or self.steps.are_missed

    def _note_training(self) -> None:
        """Also at the first step, since a kill may come before the next sample."""
        if not self._has_trained:
            self._has_trained = True
            if self.run_log:
                self.run_log.note(has_trained=True)

    def stop(self) -> None:
        """A thread that is inside torch when Python shuts down would abort the process."""
        if self.is_its_own_process:
            self._stopping.set()
            self._stopped.wait(5)

    def _run(self) -> None:
        pause = _SAMPLE_SECONDS
        try:
            self._offer_stacks()
            while self._timeline.wait_until_due(self._stopping, pause):
                if _is_data_loader_worker():
                    _follow_worker(self._folder, self._stopping)
                    return
                began = time.thread_time()
                with contextlib.suppress(Exception):
                    self._sample(time.time())
                    self._timeline.look_again(self._stopping, pause)
                cost = (time.thread_time() - began) / _MOST_SHARE
                is_early = time.time() - (self.steps.first_at or self.steps.signs_since) < _EARLY_SECONDS
                shortest = _SAMPLE_SECONDS / 2 if is_early else _SAMPLE_SECONDS
                pause = min(max(0.9 * pause + 0.1 * cost, shortest), _WRITE_SECONDS)
            if self.steps.count or self.steps.are_missed:
                self._write(time.time(), [])
        except Exception:
            pass
        finally:
            self._stopped.set()

    def _offer_stacks(self) -> None:
        """A forked process inherits this, and writes to its parent's file."""
        if STACK_SIGNAL and not self._is_forked and signal.getsignal(STACK_SIGNAL) == signal.SIG_DFL:
            file = os.open(f"{self._path}.stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            faulthandler.register(STACK_SIGNAL, file, all_threads=True)

    def _sample(self, now: float) -> None:
        stack = stacks.read_stack()
        lines = hash(tuple(frame[:2] for frame in stack))
        if lines != self._lines:
            self._lines, self._moved_at = lines, now
            if any(frame.function == "backward" and "/torch/" in frame.file for frame in stack):
                self.steps.note_sign(now)
        self._follow_collectives(now, stack)
        if trained_at := max(self.steps.last_at, self.steps.last_sign_at):
            is_communicating = recorder.may_be_pending(self._counters)
            self._timeline.add(stack, self.steps.count, trained_at, is_communicating=is_communicating)
        if self.has_trained():
            self._note_training()
        saves = {
            f.function: self._saves.get(f.function, self.steps.count) for f in stack if "save" in f.function
        }
        is_news, self._saves = saves != self._saves or self._traced_at == now, saves
        is_of_interest = self._has_trained or self._waiting_since or not self._is_forked
        if is_of_interest and (is_news or now - self._written_at >= _WRITE_SECONDS):
            self._write(now, stack)

    def _follow_collectives(self, now: float, stack: list[stacks.Frame]) -> None:
        is_changing = any(frame.function in calls.CHANGE_GROUPS for frame in stack)
        counters = self._read_counters(may_read=not is_changing)
        has_counters = self._recorder is not None and self._recorder.is_keeping_count
        frame = calls.waiting_frame(stack, has_counters=has_counters)
        has_moved = counters != self._counters or (frame is not None and frame.is_new)
        if frame and frame.is_new:
            stacks.mark(frame)
        if has_moved and self._rank >= 0:
            self._active_at = now
        has_stepped = max(self.steps.last_at, self.steps.last_sign_at) > self._still_since
        if has_moved or has_stepped or self._was_in_a_call != bool(frame) or not self._still_since:
            self._still_since, self._traced_at = now, 0.0
        self._counters, self._was_in_a_call = counters, bool(frame)
        is_behind = any(last > max(done, 0) for each in counters.values() for last, _, done in each)
        self._waiting_since = self._still_since if frame or is_behind else None
        seems_to_wait = frame or recorder.may_be_pending(counters) or not has_counters
        patience = (_TRACE_SECONDS if seems_to_wait else _TRACE_ANYWAY_SECONDS) + 3 * self.steps.usual_seconds
        if not self._traced_at and now - self._still_since >= patience and (frame or self.has_trained()):
            self._traced_at = now
            self._trace(frame, stack, with_recorder=not is_changing)
        if has_counters:
            self._note_share(now, is_waiting=recorder.is_communicating(counters))
        elif self._recorder and not self._recorder.uses_nccl:
            self._note_share(now, is_waiting=frame is not None)

    def _read_counters(self, *, may_read: bool) -> dict[str, list[tuple[int, ...]]]:
        c10d = sys.modules.get("torch.distributed.distributed_c10d")
        if not (c10d and hasattr(c10d, "get_world_size") and c10d.is_initialized()):
            self._rank, self._world_size, self._recorder = -1, 0, None
            return {}
        self.last_rank = self._rank = c10d.get_rank()
        self._world_size = c10d.get_world_size()
        self._recorder = self._recorder or recorder.FlightRecorder(sys.modules["torch"], c10d)
        return self._recorder.counters() if may_read else self._counters

    def _trace(self, frame: stacks.Frame | None, stack: list[stacks.Frame], *, with_recorder: bool) -> None:
        trace = self._recorder.trace(self._counters) if self._recorder and with_recorder else {}
        with contextlib.suppress(Exception):
            trace["call"] = calls.describe(frame, stack) if frame else None
        # Not threading.enumerate, which takes a lock.
        others = [(ident, each.name) for ident, each in threading._active.copy().items()]  # type: ignore[attr-defined]
        trace["threads"] = [
            (name, [frame[:3] for frame in stacks.read_stack(ident)[:_MOST_FRAMES]][::-1])
            for ident, name in others[:_MOST_THREADS]
            if ident != threading.main_thread().ident
        ]
        with open(f"{self._path}.trace", "wb") as file:
            file.write(pickle.dumps(trace, 4))

    def _note_share(self, now: float, *, is_waiting: bool) -> None:
        """Only in ordinary steps: the others also wait while rank 0 saves or evaluates."""
        if now - self.steps.last_at > 3 * self.steps.usual_seconds + _SAMPLE_SECONDS:
            return
        self._period.append(is_waiting)
        self._period_ends_at = self._period_ends_at or now + _PERIOD_SECONDS
        if self.steps.last_at >= self._period_ends_at and len(self._period) >= 20:
            self._shares.append(sum(self._period) / len(self._period))
            self._period, self._period_ends_at = [], 0

    def _rate(self, now: float) -> float:
        steps = self.steps
        if steps.count and (not self._history or self._history[-1][1] != steps.count):
            self._history.append((steps.last_at, steps.count))
        if len(self._history) < 2 or now - steps.last_at > 3 * steps.usual_seconds + 10:
            return 0.0
        (began, first), (ended, last) = self._history[0], self._history[-1]
        return (last - first) / max(ended - began, 1e-6)

    def _write(self, now: float, stack: list[stacks.Frame]) -> None:
        self._written_at, steps, shares = now, self.steps, sorted(self._shares)
        frames = [frame[:3] for frame in stack[:_MOST_FRAMES]]
        middle = shares[(len(shares) - 1) // 2 : len(shares) // 2 + 1]
        state = {
            "time": now,
            "rank": self._rank,
            "world_size": self._world_size,
            "has_trained": self.has_trained(),
            "step": 0 if steps.are_missed else steps.count and steps.resumed + steps.count,
            "resumed_step": steps.resumed,
            "steps_per_second": 0.0 if steps.are_missed else self._rate(now),
            "first_step_at": steps.first_at or (steps.signs_since if steps.are_missed else 0),
            "last_step_at": steps.last_at,
            "trained_at": steps.last_sign_at if steps.are_missed else steps.last_at,
            "active_at": max(self._active_at, steps.last_at, steps.last_sign_at),
            "moved_at": self._moved_at,
            "waiting_since": self._waiting_since,
            "still_since": self._still_since,
            "traced_at": self._traced_at,
            "dead_thread": self.dead_thread,
            "waiting_share": sum(middle) / len(middle) if len(shares) >= _PERIODS - 1 else -1.0,
            "frames": frames[::-1],
            "calls_within_a_step": [name for name, count in self._saves.items() if count == steps.count],
            "library": os.path.dirname(os.__file__),
            "stack_signal": int(STACK_SIGNAL),
            "sampler_thread": threading.get_native_id(),
            "main_thread": threading.main_thread().ident,
        }
        with open(f"{self._path}.next", "w") as file:
            file.write(json.dumps(state))
        os.replace(f"{self._path}.next", f"{self._path}.json")
        self._timeline.write(self.last_rank)


def _follow_worker(folder: str, stopping: threading.Event) -> None:
    """Of a loader's worker, only the stacks are kept. It may live for just one epoch."""
    with contextlib.suppress(Exception):
        timeline, samples = Timeline(f"{folder}/{os.getpid()}.times"), 0
        while timeline.wait_until_due(stopping, _WORKER_SAMPLE_SECONDS):
            timeline.add(stacks.read_stack(), 0, 0, is_communicating=False)
            if (samples := samples + 1) % 8 == 2:
                timeline.write(-1, is_worker=True)


def _is_data_loader_worker() -> bool:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is not None
