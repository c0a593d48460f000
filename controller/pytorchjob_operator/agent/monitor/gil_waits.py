"""Gives the time of a sample that had to wait for the GIL back to where it fell due.

A waiting thread takes the GIL by force only once it has not been released for the switch interval. Each brief
release, such as for a small tensor operation, starts that time again, and is over before the thread is awake.
So a sample that falls due in Python is often taken at the next call that blocks, even in another part.
After a wait the sampler looks a second time, at once. That shows which place leads to which.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, Dict, Iterator, NamedTuple, Tuple

from pytorchjob_operator.agent.wire.times import COMPUTE, OTHER

# A part, and a place in it.
Where = Tuple[str, str]
Seconds = Dict[Where, float]
# How a wait ended: within the switch interval; by force, in a long stretch; or after releases that it missed.
SHORT, FORCED, STARVED = "short", "forced", "starved"
_UNKNOWN = OTHER, ""
# A shorter wait is only torch's own Python. A model and its optimizer have more than a loader.
_STRETCH_SECONDS = defaultdict(lambda: 0.0003, {COMPUTE: 0.001})
# What is rarer than this shows only odd pauses, such as a collection of garbage.
_ODD_SHARE = 0.05
MOST_PLACES, _MOST_ORIGINS = 500, 20


def of_part(seconds: Seconds, part: str) -> float:
    return sum(amount for (name, _), amount in seconds.items() if name == part)


class Look(NamedTuple):
    where: Where
    frames: Any
    delay: float
    # Empty if it has not waited to speak of.
    wait: str


def look_at(where: Where, frames: Any, delay: float, sleeps: int, switch_seconds: float) -> Look:
    """A waiting thread wakes at each release, once in each switch interval, and as it takes over."""
    if delay >= switch_seconds:
        # Taking over may cost one more, which tells only in a wait that is long enough.
        most_sleeps = delay // switch_seconds + (2 if delay >= 2 * switch_seconds else 1)
        return Look(where, frames, delay, FORCED if sleeps <= most_sleeps else STARVED)
    is_late = delay >= _STRETCH_SECONDS[where[0]] and where[0] != OTHER
    # An optimizer walks its parameters in Python before it first releases the GIL.
    is_spilled = is_late and not any("/torch/optim/" in frame[0] for frame in frames)
    return Look(where, frames, delay, SHORT if is_spilled else "")


class _Place:
    def __init__(self) -> None:
        self.waits: Counter[str] = Counter()
        # The second looks that began here, those of them that began within a stretch, and the last stack.
        self.looks = self.looks_within = 0
        self.frames: Any = ()
        # Where those began that came here from within a stretch.
        self.origins: Counter[Where] = Counter()
        # Where a second look last found it at once. Looks that pass this place by end there.
        self.next: Where | None = None

    @property
    def ends_a_stretch(self) -> bool:
        return self.looks_within < _ODD_SHARE * self.looks


class Origins:
    """Of one rank: where the waits began that end at each place."""

    def __init__(self) -> None:
        self._places: dict[Where, _Place] = {}
        self._last = Look(_UNKNOWN, (), 0, "")

    def _place(self, where: Where) -> _Place:
        if where not in self._places and len(self._places) < MOST_PLACES:
            self._places[where] = _Place()
        return self._places.get(where) or _Place()

    def note(self, look: Look, *, is_second: bool) -> None:
        first, self._last = self._last, look
        if not is_second:
            if look.wait:
                self._place(look.where).waits[look.wait] += 1
            return
        place = self._place(first.where)
        place.looks, place.frames = place.looks + 1, first.frames
        has_waited, has_moved = look.delay >= _STRETCH_SECONDS[COMPUTE], look.where != first.where
        if has_moved and not has_waited:
            place.next = look.where
        if has_waited or (has_moved and first.wait == FORCED):
            place.looks_within += 1
            origins = self._place(look.where).origins
            if first.where in origins or len(origins) < _MOST_ORIGINS:
                origins[first.where] += 1

    def shares(self, where: Where, wait: str) -> Iterator[tuple[Where, float]]:
        place = self._place(where)
        passed = self._place(place.next).origins if place.next else {}
        seen = place.origins + Counter({key: n for key, n in passed.items() if key != where})
        origins = {key: n for key, n in seen.items() if not self._place(key).ends_a_stretch}
        # A stretch that is shorter than the switch interval is never seen from within.
        is_seen = origins and place.waits[STARVED] + sum(origins.values()) > _ODD_SHARE * place.waits[wait]
        if wait == FORCED and not (is_seen and place.ends_a_stretch):
            origins = {where: 1}
        elif wait == STARVED and not place.ends_a_stretch:
            # If it lies among the brief releases, it is one of its own origins.
            origins[where] = max(place.looks_within - place.waits[FORCED], origins.get(where, 1))
        elif not is_seen:
            origins = {_UNKNOWN: 1}
        total = sum(origins.values())
        return ((origin, count / total) for origin, count in origins.items())

    def stacks(self, look: Look, seconds: float) -> Iterator[tuple[str, Any, float]]:
        """The parts, frames and seconds that a sample stands for. Short waits are left where they ended."""
        for origin, share in self.shares(look.where, STARVED) if look.wait == STARVED else [(look.where, 1)]:
            frames = look.frames if origin == look.where else self._place(origin).frames
            yield origin[0], frames, seconds * share


class GilWaits:
    """Those of one period."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._waited: dict[str, Seconds] = {wait: defaultdict(float) for wait in (SHORT, FORCED, STARVED)}
        self._short_delays: dict[str, list[float]] = defaultdict(list)

    def add(self, look: Look, seconds: float) -> None:
        if look.wait:
            self._waited[look.wait][look.where] += seconds
        if look.wait == SHORT:
            part = look.where[0]
            self._short_delays[part] = [*self._short_delays[part][-100:], look.delay]

    def corrected(self, seen: Seconds, steps: int) -> Seconds:
        seconds = defaultdict(float, seen)
        for wait, waited in self._waited.items():
            for where, amount in waited.items():
                moved = self._spilled(where, seen, steps) if wait == SHORT else amount
                seconds[where] -= moved
                for origin, share in self._origins.shares(where, wait):
                    seconds[origin] += moved * share
        return seconds

    def _spilled(self, where: Where, seen: Seconds, steps: int) -> float:
        """Of the short waits, one stretch in each step came before the part. It is as long as the longest."""
        part, short = where[0], self._waited[SHORT]
        late, long = short[where], sum(self._waited[wait].get(where, 0) for wait in (FORCED, STARVED))
        delays, shortest = sorted(self._short_delays[part]), _STRETCH_SECONDS[part]
        length = max(delays[len(delays) * 9 // 10] / 0.9, 2 * shortest)
        # A stretch's end is too near to the call to show as a delay.
        most = min(late * length / (length - shortest), seen[where] - long)
        share = max(steps, 1) * length / of_part(short, part)
        # Far too few for a stretch in each step: these are odd pauses, which stand only for themselves.
        return late if share > 4 else most if share > 0.75 else late * share
