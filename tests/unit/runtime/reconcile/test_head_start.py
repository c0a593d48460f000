import asyncio
from functools import partial
from types import SimpleNamespace

from pytorchjob_operator.api.settings import Settings
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.runtime.reconcile.head_start import HeadStart
from pytorchjob_operator.runtime.watch.stored_job import read_job
from tests.support.virtual_time import in_virtual_time, now


def new_job(key):
    namespace, name = key.split("/")
    template = {"spec": {"containers": [{"name": "pytorch", "image": "train"}]}}
    spec = {"pytorchReplicaSpecs": {"Master": {"template": template}}}
    return read_job({"metadata": {"namespace": namespace, "name": name, "uid": key}, "spec": spec})


@in_virtual_time
async def test_a_namespace_full_of_new_jobs_leaves_another_its_head_start():
    jobs = {key: new_job(key) for key in (*(f"busy/job-{n}" for n in range(40)), "other/job")}
    began, begun_after = now(), {}

    async def no_pod(*_):
        raise ApiError(404, "NotFound", "")

    async def reconcile(key, new_job):
        begun_after[key] = now() - began
        reconciler.is_synced = len(begun_after) == len(jobs)
        await asyncio.sleep(5)

    done = partial(asyncio.sleep, 0)
    listed = SimpleNamespace(synced=True, items=jobs.items, wait_tried=done)
    watches = SimpleNamespace(jobs=listed, new_jobs=SimpleNamespace(run=done), admission=None)
    reconciler = SimpleNamespace(all_watches=[watches], is_synced=False, reconcile=reconcile)
    await asyncio.wait_for(HeadStart(Settings(), SimpleNamespace(get=no_pod), reconciler).run(), 600)

    at_once = [key for key, after in begun_after.items() if after < 5]
    assert at_once == ["busy/job-0", "busy/job-1", "busy/job-2", "busy/job-3", "other/job"]
