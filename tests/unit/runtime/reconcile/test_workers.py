import asyncio

import pytest

from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.kube.workqueue import WorkQueue
from pytorchjob_operator.runtime.metrics.process import ProcessMetrics
from pytorchjob_operator.runtime.reconcile.workers import WORKERS, run_workers
from tests.support.virtual_time import in_virtual_time, now


async def work(reconcile, keys, seconds):
    """Returns the count of reconcile errors."""
    queue, metrics = WorkQueue(), ProcessMetrics()
    for key in keys:
        queue.add(key)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run_workers(queue, reconcile, metrics), seconds)
    return metrics.registry.get_sample_value("pytorchjob_operator_reconcile_errors_total")


@pytest.mark.parametrize(
    ("error", "counted"),
    [(KeyError("bug"), 2), (ApiError(500, "", ""), 2), (ApiError(409, "Conflict", ""), 0)],
)
@in_virtual_time
async def test_a_failing_job_is_retried_and_the_others_go_on(error, counted):
    passes = []

    async def reconcile(key):
        passes.append(key)
        if key == "bad" and passes.count(key) < 3:
            raise error

    assert await work(reconcile, ["bad", "good"], seconds=60) == counted
    assert passes == ["bad", "good", "bad", "bad"]


@in_virtual_time
async def test_a_job_is_looked_at_again_when_it_asks_and_at_least_hourly():
    times, wishes = [], [60, 2**63, None]

    async def reconcile(key):
        times.append(now())
        return wishes.pop(0)

    await work(reconcile, ["job"], seconds=10_000)
    assert times == [0, 60, 3660]


@in_virtual_time
async def test_a_long_queue_of_idle_jobs_lets_other_tasks_run():
    passes, passes_before_the_other = [], []

    async def reconcile(key):
        if not passes:
            asyncio.get_running_loop().call_soon(lambda: passes_before_the_other.append(len(passes)))
        passes.append(key)

    await work(reconcile, map(str, range(1000)), seconds=1)
    assert len(passes) == 1000
    assert passes_before_the_other[0] <= WORKERS
