"""Adds up one rank's samples, in periods that end with a step.

So an evaluation or a save, however long, lies in one period, and cannot pass for a lasting cause.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterable

from pytorchjob_operator.agent.monitor.frames import place_of
from pytorchjob_operator.agent.monitor.gil_waits import (
    MOST_PLACES,
    GilWaits,
    Look,
    Origins,
    Seconds,
    Where,
    look_at,
    of_part,
)
from pytorchjob_operator.agent.monitor.parts import Classifier
from pytorchjob_operator.agent.wire import times
from pytorchjob_operator.agent.wire.times import COMPILING, COMPUTE, DATA, OTHER, SAVING, THROTTLED, Breakdown

PERIOD_SECONDS, WINDOW_SECONDS = 20, 300
# The share at which a cause is named, at which it stays named, and at which it shows in one period.
_NAMED_SHARE, _KEPT_SHARE, _PERIOD_SHARE = 0.2, 0.16, 0.12
_FEWEST_PERIODS = {DATA: 4, COMPILING: 4, THROTTLED: 4, SAVING: 3}
_SURELY_SEEN_SECONDS = 0.3


def _add(total: Seconds, where: Where, seconds: float) -> Where:
    where = where if where in total or len(total) < MOST_PLACES else (where[0], "")
    total[where] += seconds
    return where


class Period:
    def __init__(self, first_step: int, origins: Origins) -> None:
        self.seconds = self.throttled_seconds = 0.0
        self.first_step = self.last_step = first_step
        # For how long the GPU's load was known, and how much of that it was idle.
        self.gpu_seconds = self.idle_seconds = 0.0
        self._host: Seconds = defaultdict(float)
        self._waits = GilWaits(origins)
        self._settled: Seconds = {}

    def add(self, look: Look, seconds: float) -> None:
        self.seconds += seconds
        self._waits.add(look._replace(where=_add(self._host, look.where, seconds)), seconds)

    def settle(self) -> None:
        """Once it has ended, and again as more is known of where its waits began."""
        self._settled = self._work_out()

    def by_place(self) -> Seconds:
        return self._settled or self._work_out()

    def _work_out(self) -> Seconds:
        seconds = self._waits.corrected(self._host, self.last_step - self.first_step)
        return self._as_the_gpu_sees_it(seconds) if self.gpu_seconds else seconds

    def _as_the_gpu_sees_it(self, seconds: Seconds) -> Seconds:
        """The host's other work costs only as far as the GPU is idle. A save or a compilation drains it."""
        idle = self.seconds * self.idle_seconds / self.gpu_seconds
        for parts in ((SAVING, COMPILING), (DATA, OTHER)):
            total = sum(of_part(seconds, part) for part in parts)
            exposed = min(total, idle)
            idle -= exposed
            for key in [key for key in seconds if key[0] in parts and total]:
                seconds[key] *= exposed / total
            seconds[COMPUTE, ""] += total - exposed
        return seconds

    def share_of(self, kind: str) -> float:
        if kind != THROTTLED:
            return of_part(self.by_place(), kind) / self.seconds
        most = self.idle_seconds / self.gpu_seconds if self.gpu_seconds else 1
        return min(self.throttled_seconds / self.seconds, most)


class RankTime:
    def __init__(self, library: str) -> None:
        self.facts: dict[str, Any] = {}
        # The last save, once one has been long enough that none can be missed.
        self.saved_at = 0.0
        # Each lasting cause, with its share.
        self.lasting: dict[str, float] = {}
        self._library, self._classifier = library, Classifier(library)
        self._periods: list[Period] = []
        self._earlier: Seconds = defaultdict(float)
        self._origins = Origins()
        self._trained_at, self._saving_samples, self._saving_seconds = 0.0, 0, 0.0

    def add(self, batch: dict[str, Any], gpu_load: float | None, throttled: float) -> list[tuple[Any, ...]]:
        """Returns the parts, frames and seconds that its samples stand for."""
        self.facts = {key: value for key, value in batch.items() if key != "samples"}
        found: list[tuple[Any, ...]] = []
        for seconds, delay, sleeps, is_second, frames, step, trained_at, is_communicating in batch["samples"]:
            part = self._classifier.part_of(
                frames, is_communicating=is_communicating, is_on_gpu=batch["uses_gpu"]
            )
            where = part, place_of(frames, self._library)
            look = look_at(where, frames, delay, sleeps, batch["switch_seconds"])
            self._origins.note(look, is_second=is_second)
            if not seconds:
                continue
            period = self._period_at(step, trained_at)
            period.add(look, seconds)
            period.throttled_seconds += throttled * seconds
            if gpu_load is not None and batch["uses_gpu"]:
                period.gpu_seconds += seconds
                period.idle_seconds += seconds * (1 - gpu_load)
            self._note_save(seconds if part == SAVING else 0)
            found += self._origins.stacks(look, seconds)
        return found

    def _period_at(self, step: int, trained_at: float) -> Period:
        if not self._periods:
            self._periods.append(Period(step, self._origins))
        elif trained_at != self._trained_at and self._periods[-1].seconds >= PERIOD_SECONDS:
            self._end_period(step)
        self._trained_at, self._periods[-1].last_step = trained_at, step
        return self._periods[-1]

    def _note_save(self, seconds: float) -> None:
        self._saving_samples = self._saving_samples + 1 if seconds else 0
        self._saving_seconds = self._saving_seconds + seconds if seconds else 0
        is_long = self._saving_samples >= 3 and self._saving_seconds >= _SURELY_SEEN_SECONDS
        if seconds and (self.saved_at or is_long):
            self.saved_at = self.facts["time"]

    def _end_period(self, step: int) -> None:
        periods = self._periods
        while (
            len(periods) > 6 and sum(each.seconds for each in periods[1:]) >= WINDOW_SECONDS - PERIOD_SECONDS
        ):
            for where, seconds in periods.pop(0).by_place().items():
                _add(self._earlier, where, seconds)
        for each in periods:
            each.settle()
        total, lasting = sum(each.seconds for each in periods), {}
        for kind, fewest in () if self._is_host_only else _FEWEST_PERIODS.items():
            shares = [each.share_of(kind) for each in periods]
            share = sum(own * each.seconds for own, each in zip(shares, periods)) / total
            # What is typical of the last periods counts, and not one long evaluation among them.
            typical = sorted(shares[-fewest - 1 :] if kind != SAVING else shares)[-fewest:]
            limit = _KEPT_SHARE if kind in self.lasting else _NAMED_SHARE
            is_typical = len(typical) == fewest and typical[0] >= _PERIOD_SHARE and typical[-2] >= limit
            if is_typical and share >= limit:
                lasting[kind] = share
        self.lasting = lasting
        periods.append(Period(step, self._origins))

    def has_stepped_within(self, seconds: float) -> bool:
        return bool(self.facts["time"] - self._trained_at < seconds)

    @property
    def _is_host_only(self) -> bool:
        known = sum(each.gpu_seconds for each in self._periods)
        return bool(self.facts["uses_gpu"]) and known < sum(each.seconds for each in self._periods) / 2

    def breakdown(self, *, is_whole: bool = False) -> Breakdown:
        """Of the last minutes, or of all its training."""
        tables: Iterable[Seconds] = [
            *(each.by_place() for each in self._periods),
            *[self._earlier][:is_whole],
        ]
        seconds: Seconds = defaultdict(float)
        for table in tables:
            for key, amount in table.items():
                seconds[key] += amount
        total, parts = sum(seconds.values()), []
        for name in times.PARTS:
            places = {
                place: amount for (part, place), amount in seconds.items() if part == name and amount > 0
            }
            if places:
                place = max(places, key=places.__getitem__) if name != COMPUTE else ""
                parts.append(times.Part(name, round(sum(places.values()) / total, 3), place))
        facts = self.facts
        return Breakdown(
            1, round(total, 1), tuple(parts), facts["uses_gpu"], self._is_host_only, rank=facts["rank"]
        )
