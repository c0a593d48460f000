import asyncio

import pytest

from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.find_credentials import find_credentials


@pytest.fixture
async def client(apiserver):
    async with Client(find_credentials(str(apiserver.kubeconfig())), brief_replies=True) as client:
        yield client


@pytest.fixture
async def proxied_client(apiserver, proxy):
    async with Client(find_credentials(str(apiserver.kubeconfig(url=proxy.url)))) as client:
        yield client


@pytest.fixture
async def background():
    """Runs a coroutine until the test ends; if it crashes, the test fails."""
    tasks = []
    yield lambda coroutine: tasks.append(asyncio.create_task(coroutine)) or tasks[-1]
    for task in tasks:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
