"""Bounds writes by concurrency and, optionally, by rate, and shares them fairly.

A lane is `NAMESPACE/NAME`, or a word. Waiting writes are served one namespace at a time, in turn, and within
it one lane at a time. So a lane with one write waits for one turn of the others, however long their backlogs
are. A webhook can hold all writes of a namespace for seconds, so the last slots go only to namespaces that
have none.
"""

import asyncio
from collections import Counter, OrderedDict, deque

from pytorchjob_operator.kube.clock import monotonic
from pytorchjob_operator.kube.resources import namespace_of

_RESERVED_SHARE = 8


class WriteSlots:
    def __init__(self, concurrency: int, per_second: float = 0) -> None:
        self._concurrency = concurrency
        self._interval = 1 / per_second if per_second else 0.0
        self._in_use = 0
        self._in_use_by_namespace: Counter[str] = Counter()
        self._next_start = float("-inf")
        self._waiting: OrderedDict[str, OrderedDict[str, deque[asyncio.Future[None]]]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> bool:
        return not self._in_use and not self._waiting

    @property
    def congested(self) -> bool:
        """More lanes are waiting than there are slots. One lane alone, however busy, never causes this."""
        return sum(map(len, self._waiting.values())) > self._concurrency

    def is_waiting(self, lane: str) -> bool:
        return lane in self._waiting.get(namespace_of(lane), ())

    async def acquire(self, lane: str) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(namespace_of(lane), OrderedDict()).setdefault(lane, deque()).append(turn)
        self._hand_out()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(lane)
            raise

    def release(self, lane: str = "") -> None:
        self._in_use -= 1
        namespace = namespace_of(lane)
        if (others := self._in_use_by_namespace.pop(namespace, 0) - 1) > 0:
            self._in_use_by_namespace[namespace] = others
        self._hand_out()

    def _next_namespace(self) -> str | None:
        is_scarce = self._concurrency - self._in_use <= self._concurrency // _RESERVED_SHARE
        return next(
            (n for n in self._waiting if not (is_scarce and n and self._in_use_by_namespace[n])), None
        )

    def _hand_out(self) -> None:
        while self._in_use < self._concurrency and not self._timer:
            namespace, now = self._next_namespace(), monotonic()
            if namespace is None:
                return
            if self._interval and now < self._next_start:
                self._timer = asyncio.get_running_loop().call_at(self._next_start, self._on_timer)
                return
            lanes = self._waiting.pop(namespace)
            lane, waiting = lanes.popitem(last=False)
            turn = waiting.popleft()
            if waiting:
                lanes[lane] = waiting
            if lanes:
                self._waiting[namespace] = lanes
            if not turn.cancelled():
                self._in_use += 1
                self._in_use_by_namespace[namespace] += bool(namespace)
                # Timers fire late; making up for a little of that keeps the rate at what was asked for.
                self._next_start = max(self._next_start, now - 0.01) + self._interval
                turn.set_result(None)

    def _on_timer(self) -> None:
        self._timer = None
        self._hand_out()
