import asyncio
from types import SimpleNamespace

from pytorchjob_operator.runtime.reconcile.status_writer import StatusWriter
from tests.support.virtual_time import in_virtual_time, now


@in_virtual_time
async def test_only_large_jobs_of_one_namespace_wait_for_each_other():
    writer, began = StatusWriter(SimpleNamespace(replace_status=lambda *_, **__: asyncio.sleep(1))), now()

    async def seconds_to_write(namespace, name, annotations):
        metadata = {"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1"}
        metadata["annotations"] = {f"example.com/key-{number}": "" for number in range(annotations)}
        await writer.write(f"{namespace}/{name}", {"metadata": metadata}, {})
        return round(now() - began)

    jobs = [("a", "large", 5000), ("a", "large-too", 5000), ("a", "small", 50), ("b", "large", 5000)]
    assert await asyncio.gather(*(seconds_to_write(*job) for job in jobs)) == [1, 2, 1, 1]
