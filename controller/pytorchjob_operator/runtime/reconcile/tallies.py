"""Paces the status writes that change only counts of pods."""

import asyncio

from pytorchjob_operator.kube.clock import monotonic
from pytorchjob_operator.kube.workqueue import WorkQueue

TALLY_INTERVAL_SECONDS = 1.0
# A job's status costs the API server as much as three pods, so in a rush the tallies give way.
CONGESTED_TALLY_INTERVAL_SECONDS = 30.0
# The last jobs of a rush no longer congest the write slots, and should still go before the tallies.
RUSH_ENDS_AFTER_SECONDS = 2.0
# All at once, the tallies that gave way would hold up the next new job.
_CATCH_UP_SECONDS = 0.01


class Tallies:
    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self._rush_ends: asyncio.TimerHandle | None = None
        self._waiting: dict[str, None] = {}

    def note_rush(self) -> None:
        if self._rush_ends:
            self._rush_ends.cancel()
        self._rush_ends = asyncio.get_running_loop().call_later(RUSH_ENDS_AFTER_SECONDS, self._catch_up)

    def wait_for(self, key: str, written_at: float) -> float:
        """The seconds until the job's tally is due. It is queued sooner if a rush ends."""
        interval = CONGESTED_TALLY_INTERVAL_SECONDS if self._rush_ends else TALLY_INTERVAL_SECONDS
        early_by = written_at + interval - monotonic()
        if self._rush_ends and early_by > 0:
            self._waiting[key] = None
        else:
            self.forget(key)
        return early_by

    def forget(self, key: str) -> None:
        self._waiting.pop(key, None)

    def close(self) -> None:
        if self._rush_ends:
            self._rush_ends.cancel()

    def _catch_up(self) -> None:
        for turn, key in enumerate(self._waiting):
            self._queue.add_after(key, turn * _CATCH_UP_SECONDS)
        self._rush_ends, self._waiting = None, {}
