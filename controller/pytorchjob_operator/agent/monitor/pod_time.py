"""Collects the timelines of this pod's processes, and says where their time goes and why."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import time
from collections import Counter, deque
from typing import Any, Iterator, NamedTuple

from pytorchjob_operator.agent import processes
from pytorchjob_operator.agent.monitor.cpus import Cpus
from pytorchjob_operator.agent.monitor.frames import after_fork, own_frames, place_of
from pytorchjob_operator.agent.monitor.gpus import Gpus
from pytorchjob_operator.agent.monitor.rank_time import WINDOW_SECONDS, RankTime
from pytorchjob_operator.agent.wire import times
from pytorchjob_operator.agent.wire.times import Bottleneck, Breakdown, Profile, TimedStack

# With fewer samples, the figures would be chance.
_FEWEST_SECONDS = 10
_IDLE_GPU_SECONDS = 90
_BUSY_SHARE = 0.75
_MOST_RANKS, _MOST_STACKS, _MOST_SENT_STACKS, _LONGEST_STACK = 64, 500, 100, 8000


class _Usage(NamedTuple):
    """Of all processes, from one collection to the next."""

    seconds: float
    cpu_seconds: float
    # The seconds of the ranks' own fetching; of the workers that were at work; and of that work, by place.
    fetching_seconds: float
    worker_seconds: float
    worker_places: Counter[str]


class PodTime:
    def __init__(self, folder: str, cpus: Cpus, gpus: Gpus, *, with_text: bool) -> None:
        self._folder, self._cpus, self._gpus, self._with_text = folder, cpus, gpus, with_text
        self._ranks: dict[int, RankTime] = {}
        self._ended: deque[Breakdown] = deque(maxlen=_MOST_RANKS)
        self.saved_at = 0.0
        self._usage: deque[_Usage] = deque(maxlen=30)
        # Of this half of the window, and of the one before.
        self._stacks: tuple[Counter[tuple[str, ...]], ...] = (Counter(), Counter())
        self._collected_at = self._turned_at = time.monotonic()

    def collect(self) -> None:
        batches, now = [*self._take_batches()], time.monotonic()
        of_ranks = [(pid, batch) for pid, batch in batches if not batch["is_worker"]]
        for pid, batch in of_ranks:
            batch["uses_gpu"] |= self._gpus.is_unreadable
            if pid not in self._ranks and len(self._ranks) < _MOST_RANKS:
                self._ranks[pid] = RankTime(batch["library"])
        order = sorted(self._ranks, key=lambda pid: (self._ranks[pid].facts.get("rank", 0), pid))
        loads, throttled = (
            dict(zip(order, self._gpus.take_loads(len(order)))),
            self._cpus.take_throttled_share(),
        )
        if now - self._turned_at > WINDOW_SECONDS / 2:
            self._stacks, self._turned_at = (Counter(), self._stacks[0]), now
        fetching = 0.0
        for pid, batch in (each for each in of_ranks if each[0] in self._ranks):
            for part, frames, seconds in self._ranks[pid].add(batch, loads[pid], throttled):
                self._note_stack(part, frames, seconds, batch["library"])
                fetching += seconds * _is_fetching(frames)
        cpu_seconds = sum(batch["cpu_seconds"] for _, batch in batches)
        workers = _workers_usage([batch for _, batch in batches if batch["is_worker"]])
        self._usage.append(_Usage(now - self._collected_at, cpu_seconds, fetching, *workers))
        self._collected_at = now
        for pid in order:
            self.saved_at = max(self.saved_at, self._ranks[pid].saved_at)
            if not processes.read_process(pid) and not os.path.exists(f"{self._folder}/{pid}.times"):
                self._ended.append(self._ranks.pop(pid).breakdown(is_whole=True))

    def _take_batches(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for name in (name for name in os.listdir(self._folder) if name.endswith(".times")):
            with contextlib.suppress(Exception), open(f"{self._folder}/{name}", "rb") as file:
                os.unlink(file.name)
                while True:
                    yield int(name.partition(".")[0]), pickle.load(file)

    def _note_stack(self, part: str, frames: list[Any], seconds: float, library: str) -> None:
        """Only the user's frames keep their line, so that a library's are not split by it."""
        own, stacks = set(own_frames(frames, library)), self._stacks[0]
        names = (
            f"{f[0][-100:]}:{f[1]} in {f[2]}" if f in own else f"{f[0].rpartition('-packages/')[2]} in {f[2]}"
            for f in frames
        )
        stack = (part, *map(sys.intern, names))
        stacks[stack if stack in stacks or len(stacks) < _MOST_STACKS else (part,)] += seconds  # type: ignore[assignment]

    def _fit_to_tell(self, breakdowns: list[Breakdown]) -> list[Breakdown]:
        return [
            each._replace(
                parts=tuple(part._replace(place=part.place * self._with_text) for part in each.parts)
            )
            for each in breakdowns
            if each.seconds >= _FEWEST_SECONDS
        ]

    def _idle_gpus(self, breakdown: Breakdown) -> int:
        return len(self._gpus.idle_for(_IDLE_GPU_SECONDS)) if breakdown.seconds >= _IDLE_GPU_SECONDS else 0

    def whole(self) -> tuple[Breakdown, ...]:
        found = [*self._ended, *(rank.breakdown(is_whole=True) for rank in self._ranks.values())]
        return times.mean_of(self._fit_to_tell(found))

    def figures(self) -> tuple[tuple[Breakdown, ...], tuple[Bottleneck, ...]]:
        means = times.mean_of(self._fit_to_tell([rank.breakdown() for rank in self._ranks.values()]))
        if not means:
            return (), ()
        ranks, idle = sorted(self._ranks.values(), key=lambda r: r.facts["rank"]), self._idle_gpus(means[0])
        found = []
        for kind in sorted({kind for rank in ranks for kind in rank.lasting}):
            bound = [rank for rank in ranks if kind in rank.lasting]
            share = round(sum(rank.lasting[kind] for rank in bound) / len(bound), 3)
            place = next((part.place for part in bound[0].breakdown().parts if part.name == kind), "")
            cause = Bottleneck(kind, share, len(bound), bound[0].facts["rank"], place=place * self._with_text)
            found.append(self._with_loader(cause._replace(cpus=self._cpus.allowed)))
        # While nothing steps, all GPUs may be idle for a reason that is not this one.
        if idle and all(rank.has_stepped_within(_IDLE_GPU_SECONDS / 3) for rank in ranks):
            cause = Bottleneck(
                times.GPU_IDLE,
                idle / self._gpus.count,
                len(ranks),
                gpus=self._gpus.count,
                idle_gpus=idle,
                uses_gpu=any(rank.facts["uses_gpu"] for rank in ranks),
                is_cpu_build=all(rank.facts["is_cpu_build"] for rank in ranks),
            )
            return (means[0]._replace(idle_gpus=idle),), (*found, cause)
        return means, tuple(found)

    def _with_loader(self, cause: Bottleneck) -> Bottleneck:
        if cause.kind != times.DATA:
            return cause
        seconds, cpu_seconds, fetching, worker_seconds = map(sum, zip(*(each[:4] for each in self._usage)))
        places: Counter[str] = sum((each.worker_places for each in self._usage), Counter())
        cause = cause._replace(are_cpus_busy=cpu_seconds >= _BUSY_SHARE * cause.cpus * seconds)
        if fetching >= cause.share * seconds * cause.ranks / 2:
            return cause._replace(workers=0)
        workers = round(worker_seconds / seconds / len(self._ranks))
        if not workers or sum(places.values()) < _BUSY_SHARE * worker_seconds:
            return cause
        return cause._replace(workers=workers, worker_place=places.most_common(1)[0][0] * self._with_text)

    def profile(self) -> Profile:
        by_rank = self._fit_to_tell([rank.breakdown() for rank in self._ranks.values()])
        stacks = (self._stacks[0] + self._stacks[1]) if self._with_text else Counter()
        return Profile(by_rank=tuple(by_rank), timed_stacks=largest_stacks(stacks, _MOST_SENT_STACKS))


def largest_stacks(stacks: Counter[tuple[str, ...]], most: int) -> tuple[TimedStack, ...]:
    """The time of the others is kept under their part."""
    kept: Counter[str] = Counter()
    for number, (stack, seconds) in enumerate(stacks.most_common()):
        text = "\n".join(stack if number < most - len(times.PARTS) else stack[:1])
        kept[text if len(text) <= _LONGEST_STACK else text[:_LONGEST_STACK].rpartition("\n")[0]] += seconds
    return tuple(TimedStack(text, round(seconds, 2)) for text, seconds in kept.items())


def _is_fetching(frames: list[Any]) -> bool:
    return any(frame[0].endswith("torch/utils/data/_utils/fetch.py") for frame in frames)


def _workers_usage(batches: list[dict[str, Any]]) -> tuple[float, Counter[str]]:
    """One that only waits, such as a worker of the evaluation's loader, is left out."""
    seconds = 0.0
    places: Counter[str] = Counter()
    for batch in batches:
        samples = [(length, after_fork(frames)) for length, _, _, _, frames, *_ in batch["samples"]]
        busy = [(length, frames) for length, frames in samples if _is_fetching(frames)]
        seconds += sum(length for length, _ in samples) if busy else 0
        for length, frames in busy:
            places[place_of(frames, batch["library"])] += length
    return seconds, places
