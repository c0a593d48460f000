"""Counts the optimizer's steps."""

from __future__ import annotations

import collections
import functools
import time
from typing import Any, Callable

from pytorchjob_operator.agent.hooks.recorder import version_of


class Steps:
    """One step is a round in which each optimizer steps at most once over the same parameters."""

    def __init__(self) -> None:
        self.count = 0
        # Those of the checkpoint that it has resumed from, where the optimizer knows.
        self.resumed = 0
        self.first_at = self.last_at = 0.0
        self._durations: collections.deque[float] = collections.deque(maxlen=33)
        self._round: set[tuple[int, int]] = set()
        # A step that is compiled, or replayed from a CUDA graph, calls no hook. These are the first and the
        # last other sign of training since the last step that was counted.
        self.signs_since = self.last_sign_at = 0.0
        self._begun: set[int] = set()
        self.at_first_step: Callable[[], object] = bool

    def follow(self, torch: Any, optimizers: Any) -> None:
        """Before 2.3 a hook cannot tell that it is being compiled, and would cause recompilations."""
        graph = getattr(getattr(torch, "cuda", None), "CUDAGraph", None)
        if graph is not None:
            graph.replay = self._noting_a_sign(graph.replay)
        if version_of(torch) < (2, 3):
            return

        def before(optimizer: object, *_: object) -> None:
            if not torch.compiler.is_compiling():
                self._begun.add(id(optimizer))

        def after(optimizer: object, *_: object) -> None:
            if not torch.compiler.is_compiling():
                self.note(optimizer)

        optimizers.register_optimizer_step_pre_hook(before)
        optimizers.register_optimizer_step_post_hook(after)

    def _noting_a_sign(self, replay: Any) -> Any:
        @functools.wraps(replay)
        def noted(*given: Any, **named: Any) -> Any:
            self.note_sign(time.time())
            return replay(*given, **named)

        return noted

    def note_sign(self, now: float) -> None:
        if self.signs_since <= self.last_at:
            self.signs_since = now
        self.last_sign_at = now

    @property
    def are_missed(self) -> bool:
        patience = 30 + 10 * self.usual_seconds if self.count else 5
        return self.signs_since > self.last_at and self.last_sign_at - self.signs_since > patience

    def note(self, optimizer: object) -> None:
        # A subclass that calls its parent's step ends twice.
        if id(optimizer) not in self._begun:
            return
        self._begun.discard(id(optimizer))
        key = id(optimizer), _first_parameter(optimizer)
        if self._round and key not in self._round and len(self._round) < 1000:
            self._round.add(key)
            return
        now = time.time()
        if self.count:
            self._durations.append(now - self.last_at)
        else:
            self.first_at = now
            self.at_first_step()
        # torch.distributed.checkpoint takes one empty step before it loads the optimizer's state.
        if self.count < 2:
            self.resumed = max(_steps_before(optimizer) - self.count, self.resumed)
        self._round, self.last_at = {key}, now
        self.count += 1

    @property
    def usual_seconds(self) -> float:
        durations = sorted(self._durations.copy())
        return durations[len(durations) // 2] if durations else 0


def _first_parameter(optimizer: Any) -> int:
    """DeepSpeed's ZeRO steps one optimizer several times, each time with another part of the parameters."""
    try:
        return id(next(parameter for group in optimizer.param_groups for parameter in group["params"]))
    except Exception:
        return 0


def _steps_before(optimizer: Any) -> int:
    """Adam and its kin keep a count. One on a GPU is left alone: reading it would break a graph's capture."""
    try:
        step = next(iter(optimizer.state.values()))["step"]
        return max(int(step) - 1, 0) if isinstance(step, (int, float)) or step.device.type == "cpu" else 0
    except Exception:
        return 0
