"""A 10,000-pod job's neighbours and memory, and the cost of what the operator should ignore."""

import asyncio
import math
import statistics
import time

from hack.bench import kubelet
from hack.bench.stage import NAMESPACE, peak_mib
from hack.bench.starting import all_released, wait_until_running
from hack.bench.wire import Watch, creation
from hack.bench.workload import children, pod_names, pytorchjob
from tests.support.waiting import until

SMALL_JOB_EVERY_SECONDS = 0.2


async def large_job(stage, scale):
    pods = scale(10_000)
    master, *workers = pod_names("large", pods)
    with stage.operator() as operator:
        results = {"idle_mib": peak_mib(operator)}
        async with Watch(stage.world, "pods", NAMESPACE) as watch:
            await stage.world.create(pytorchjob("large", pods))
            waits = sorted(await _first_pod_waits(stage, watch, until_pod=workers[-1]))
            await watch.until(lambda: all(worker in watch.objects for worker in workers))
            await stage.world.send(*kubelet.running(master))
            while not all_released(watch, pods):  # noqa: ASYNC110 - counting is slow, so it is done rarely
                await asyncio.sleep(0.5)
        await stage.world.send_all(map(kubelet.running, workers))
        await wait_until_running(stage, "large")
        results["running_mib"] = peak_mib(operator)
    with stage.operator() as operator:
        await stage.calm(operator)
        results["restarted_mib"] = peak_mib(operator)
    return results | {"small_jobs": len(waits), "small_job_p99": waits[math.ceil(0.99 * len(waits)) - 1]}


async def _first_pod_waits(stage, watch, until_pod):
    submitted = {}
    while not submitted or until_pod not in watch.objects:
        name = f"small-{len(submitted)}"
        submitted[f"{name}-master-0"] = time.perf_counter()
        await stage.world.create(pytorchjob(name, 2))
        await asyncio.sleep(SMALL_JOB_EVERY_SECONDS)
    await watch.until(lambda: submitted.keys() <= watch.first_seen.keys())
    return [watch.first_seen[pod] - at for pod, at in submitted.items()]


async def foreign_pods(stage, scale):
    """Both ways of meeting them: made while the operator watches, and already there when it starts."""
    spec = children(pytorchjob("other", 2))[-1]["spec"]
    metadata = ({"name": f"other-{number}", "namespace": NAMESPACE} for number in range(scale(10_000)))
    with stage.operator() as operator:
        before = peak_mib(operator)
        await stage.world.send_all(creation({"kind": "Pod", "metadata": m, "spec": spec}) for m in metadata)
        await stage.calm(operator)
        watching = peak_mib(operator)
    with stage.operator() as operator:
        await stage.calm(operator)
        return {"before_mib": before, "after_mib": max(watching, peak_mib(operator))}


async def large_pods(stage, scale):
    """The operator starts, and lists them. Half of each is one script, and half is many small variables."""
    job = pytorchjob("large", scale(255), "#" * 300_000)
    container = job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]
    container["env"] += [{"name": f"VARIABLE_{number}", "value": "x" * 70} for number in range(2900)]
    stored = job | {"metadata": (await stage.world.create(job))["metadata"]}
    await stage.world.send_all(map(creation, children(stored)))
    peaks = []
    for _ in range(5):
        await stage.calm()
        with stage.operator() as operator:
            await until(lambda: operator.metric("pytorchjob_operator_reconcile_seconds_count"), interval=0.2)
            await stage.calm(operator)
            peaks.append(peak_mib(operator))
    return {"mib": statistics.median(peaks)}
