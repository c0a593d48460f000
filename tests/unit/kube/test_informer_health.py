"""What takes minutes to show. The rest of the informer is tested on a real API server."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from pytorchjob_operator.kube.errors import NO_REPLY, ApiError
from pytorchjob_operator.kube.informer import Informer
from pytorchjob_operator.kube.metrics import Metrics
from pytorchjob_operator.kube.resources import EVENTS, PODS
from tests.support.virtual_time import in_virtual_time

TIMEOUT = ApiError(NO_REPLY, "Timeout", "no reply in time")


class Server:
    """Has no objects, and treats every watch in one way."""

    def __init__(self, watches):
        self.metrics = Metrics()
        self.requests = 0
        self._watches = watches

    async def pages(self, *scope):
        self.requests += 1
        yield {"metadata": {"resourceVersion": "1"}, "items": []}

    async def current_version(self, *scope):
        return "1"

    @asynccontextmanager
    async def watch(self, *scope, since, seconds):
        self.requests += 1
        if self._watches == "refused":
            raise ApiError(NO_REPLY, "Unreachable", "connection refused")
        if self._watches == "unanswered":
            await asyncio.sleep(40)
            raise TIMEOUT
        yield self._events(seconds)

    async def _events(self, seconds):
        await asyncio.sleep({"quiet": seconds, "half-open": seconds + 5, "stuck": 1e6}.get(self._watches, 0))
        if self._watches == "half-open":
            raise TIMEOUT
        if self._watches == "expired":
            raise ApiError(410, "Expired", "too old")
        for event in ():
            yield event


async def is_ever_wedged(server, resource=PODS):
    informer = Informer(server, resource, transform=lambda raw: raw)
    running = asyncio.create_task(informer.run())
    for _ in range(180):
        await asyncio.sleep(10)
        if informer.wedged:
            return True
    assert not running.done()
    return False


@pytest.mark.parametrize("watches", ["stuck", "half-open"])
@in_virtual_time
async def test_watches_that_keep_hanging_are_wedged(watches):
    assert await is_ever_wedged(Server(watches))


@pytest.mark.parametrize("resource", [PODS, EVENTS])
@pytest.mark.parametrize("watches", ["quiet", "refused", "unanswered"])
@in_virtual_time
async def test_a_quiet_or_absent_server_is_not(watches, resource):
    assert not await is_ever_wedged(Server(watches), resource)


@pytest.mark.parametrize("watches", ["refused", "closed at once", "expired"])
@in_virtual_time
async def test_a_failing_server_is_not_hammered(watches):
    server = Server(watches)
    await is_ever_wedged(server)
    assert 100 < server.requests < 320


@in_virtual_time
async def test_an_outage_is_logged_once(caplog):
    await is_ever_wedged(Server("refused"))
    assert caplog.messages == ["Cannot watch pods; trying again: connection refused"]
