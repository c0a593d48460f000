"""Keeps a cache in step with the API server: list once, then watch from where the last watch ended.

The cache lags, but never goes backwards. States may be skipped, and a delete and re-create can arrive
as one change, so compare UIDs.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress

from pytorchjob_operator.kube.cache import Cache, Snapshot, T
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.clock import backoff, monotonic
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.kube.resources import EVENTS, Json, Resource

log = logging.getLogger(__name__)

# Only a watch's failure to end on time shows that it is half-open, so watches are short. Resuming is
# cheap: the server sends a bookmark just before the end.
WATCH_SECONDS = (20, 30)
# Events get no bookmarks, and each resumption makes etcd replay them.
EVENT_WATCH_SECONDS = (300, 600)
FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 15
# Beyond the length of a watch. Time enough for several silent watches, or a list that is made to wait.
WEDGED_SECONDS = 180


class Informer(Cache[T]):
    """`transform` makes the cached value of an object; None leaves it out.

    `on_change(key, old, new, initial)` follows each change; `initial` marks the first list's.
    An `optional` resource that is forbidden or not installed counts as synced, empty and not `available`,
    and is tried again; `on_availability` is called when that changes.

    `usually_empty` is for objects that nobody makes any more: the first list trusts the server's cache if
    that has none. A current list may scan all of etcd, while flow control holds back our other requests.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        *,
        transform: Callable[[Json], T | None],
        on_change: Callable[[str, T | None, T | None, bool], None] | None = None,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        optional: bool = False,
        on_availability: Callable[[], None] | None = None,
        usually_empty: bool = False,
    ) -> None:
        super().__init__(transform, on_change)
        self.resource = resource
        self.available = False
        self.error = ""
        # The cache holds every change up to this resourceVersion. Empty: a list is due.
        self.version = ""
        self._client = client
        self._scope = (resource, namespace, label_selector, field_selector)
        self._watch_seconds = EVENT_WATCH_SECONDS if resource == EVENTS else WATCH_SECONDS
        self._optional, self._usually_empty = optional, usually_empty
        self._on_availability = on_availability
        self._synced = asyncio.Event()
        self._tried, self._retry_now = asyncio.Event(), asyncio.Event()
        self._failures = 0
        self._progress_at = float("inf")
        self._may_be_ahead = self._is_late = False

    @property
    def synced(self) -> bool:
        return self._synced.is_set()

    async def wait_synced(self) -> None:
        await self._synced.wait()

    async def wait_tried(self) -> None:
        """Until the first list has come or has failed."""
        await self._tried.wait()

    @property
    def was_tried(self) -> bool:
        return self.synced or self._is_late

    def stop_waiting(self) -> None:
        """Work begins without the first list, so `on_availability` is called once that comes."""
        self._is_late = self._is_late or not self.synced

    async def try_again(self) -> None:
        """For a resource that is not available: cuts the wait short, in case it has just been installed."""
        self._tried.clear()
        self._retry_now.set()
        await self._tried.wait()

    @property
    def wedged(self) -> bool:
        """Stuck, or given only watches that hang. A server that is down, or says no, does not count."""
        return monotonic() - self._progress_at > self._watch_seconds[1] + WEDGED_SECONDS

    async def run(self) -> None:
        self._progress_at = monotonic()
        while True:
            self._retry_now.clear()
            try:
                if self.version and self._may_be_ahead:
                    await self._check_version()
                if not self.version:
                    await self._list()
                await self._watch()
            except ApiError as error:
                self._progress_at = monotonic()
                self._note_failure(error)
            if self._failures:
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        backoff(self._failures, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
                    ):
                        await self._retry_now.wait()

    async def _check_version(self) -> None:
        """After etcd is restored from a backup, a watch from our version is accepted, and stays silent."""
        current = await self._client.current_version(*self._scope[:2])
        self._may_be_ahead = False
        if current.isdecimal() and self.version.isdecimal() and int(current) < int(self.version):
            self._count_restart("expired")
            self.version = ""

    async def _list(self) -> None:
        snapshot: Snapshot[T] = {}
        version = ""
        if self._usually_empty and not self.synced:
            version = await self._client.version_if_empty(*self._scope)
        if not version:
            async for page in self._client.pages(*self._scope):
                self._progress_at = monotonic()
                version = page["metadata"]["resourceVersion"]
                while page["items"]:
                    self.add_to_snapshot(snapshot, page["items"].pop())
        self.version, self.error, self._may_be_ahead = version, "", False
        self._settle(snapshot, available=True)

    async def _watch(self) -> None:
        seconds = random.randint(*self._watch_seconds)
        started, first_version, opened = monotonic(), self.version, False
        self._may_be_ahead, has_heard = True, False
        try:
            async with self._client.watch(*self._scope, since=self.version, seconds=seconds) as events:
                opened, self.error = True, ""
                async for event in events:
                    self.apply(event)
                    has_heard = True
        except ApiError as error:
            if not (opened and error.reason == "Timeout"):
                raise
            self._count_restart("silent")
            return
        self._progress_at = monotonic()
        lasted = monotonic() - started
        if lasted < seconds - 1:
            self._count_restart("closed")  # The server closes a watch that lags; nothing is lost.
        self._may_be_ahead = lasted < seconds - 1 or not has_heard
        ended_at_once = lasted < 1 and self.version == first_version
        self._failures = self._failures + 1 if ended_at_once else 0

    def apply(self, event: Json) -> None:
        self.version = event["object"]["metadata"]["resourceVersion"]
        self._progress_at, self._failures, self.error = monotonic(), 0, ""
        super().apply(event)

    def _note_failure(self, error: ApiError) -> None:
        self._failures += 1
        # After etcd is restored from a backup, our version can lie in the server's future.
        if error.status == 410 or "Too large resource version" in error.message:
            self._count_restart("expired")
            self.version = ""
            return
        if error.message != self.error:
            level = logging.DEBUG if self._optional and error.status == 404 else logging.WARNING
            log.log(level, "Cannot watch %s; trying again: %s", self.resource.plural, error.message)
        self.error = error.message
        if self._optional and error.status in (403, 404):
            self.version = ""
            self._settle({}, available=False)
        else:
            self._count_restart("error")
            self.stop_waiting()
            self._tried.set()

    def _settle(self, snapshot: Snapshot[T], available: bool) -> None:
        changed = available != self.available if self.synced else self._is_late
        self.available = available
        self.replace(snapshot, initial=not self.synced)
        self._synced.set()
        self._tried.set()
        if changed and self._on_availability:
            self._on_availability()

    def _count_restart(self, cause: str) -> None:
        self._client.metrics.watch_restarts.labels(self.resource.plural, cause).inc()
