import asyncio
from types import SimpleNamespace

import pytest

from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.runtime.reconcile.status_writer import StatusWriter
from tests.support.virtual_time import in_virtual_time, now

LARGE, SMALL = 5000, 50


async def seconds_until_answered(jobs, replace_status):
    writer, began = StatusWriter(SimpleNamespace(replace_status=replace_status)), now()

    async def write(namespace, name, annotations):
        metadata = {"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1"}
        metadata["annotations"] = {f"example.com/key-{number}": "" for number in range(annotations)}
        await asyncio.gather(
            writer.write(f"{namespace}/{name}", {"metadata": metadata}, {}), return_exceptions=True
        )
        return now() - began

    return await asyncio.gather(*(write(*job) for job in jobs))


@in_virtual_time
async def test_only_large_jobs_of_one_namespace_wait_for_each_other():
    jobs = [("a", "large", LARGE), ("a", "large-too", LARGE), ("a", "small", SMALL), ("b", "large", LARGE)]
    seconds = await seconds_until_answered(jobs, lambda *_, **__: asyncio.sleep(0.1))
    assert seconds == pytest.approx([0.1, 0.5, 0.1, 0.1], abs=0.01)


@in_virtual_time
async def test_a_write_that_times_out_adds_only_a_second_to_the_next():
    async def time_out(*_, **__):
        await asyncio.sleep(40)
        raise ApiError(0, "Timeout", "no reply")

    seconds = await seconds_until_answered([("a", "first", LARGE), ("a", "second", LARGE)], time_out)
    assert seconds == pytest.approx([40, 81], abs=0.01)
