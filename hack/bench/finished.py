"""What thousands of finished jobs cost, each with the two pods and three Services that it leaves."""

import asyncio
import statistics
import time

import orjson

from hack.bench import kubelet
from hack.bench.stage import NAMESPACE, cpu_seconds, peak_mib
from hack.bench.starting import wait_until_running
from hack.bench.wire import Watch, change, in_parallel
from hack.bench.workload import pod_names, pytorchjob
from tests.support.waiting import until

IDLE_SECONDS = 30
STARTS = 5
ORIGINAL = "finished-original"


async def finished_jobs(stage, scale):
    original = await run_to_success(stage)
    await in_parallel(range(scale(5000) - 1), lambda number: copy_job(stage, original, f"finished-{number}"))
    # The API server's garbage collector takes both cores for seconds, and meets about every second start.
    first_pods = sorted([await _start_to_first_pod(stage, f"waiting-{number}") for number in range(STARTS)])

    with stage.operator() as operator:
        await until(lambda: operator.metric("pytorchjob_operator_queue_depth") == 0, interval=0.2)
        await stage.calm(operator)
        before = cpu_seconds(operator)
        await asyncio.sleep(IDLE_SECONDS)
        return {
            "first_pod": statistics.median(first_pods),
            "first_pod_range": [first_pods[0], first_pods[-1]],
            "idle_core_share": (cpu_seconds(operator) - before) / IDLE_SECONDS,
            "writes": operator.writes(),
            "peak_mib": peak_mib(operator),
        }


async def stored_job(stage, scale):
    """The bytes that the operator adds to etcd for one finished job of two pods."""
    await stage.world.create(pytorchjob(ORIGINAL, 2))
    sent = await stage.stored_bytes()
    await stage.wipe()
    await run_to_success(stage)
    added = {kind: size - sent[kind] for kind, size in (await stage.stored_bytes()).items()}
    return {
        "status": added["kubeflow.org/pytorchjobs"],
        "services": added["services/specs"],
        "events": added["events"],
        "shared": added["configmaps"],
    }


async def _start_to_first_pod(stage, name):
    await stage.calm()
    async with Watch(stage.world, "pods", NAMESPACE) as watch:
        await stage.world.create(pytorchjob(name, 2))
        started = time.perf_counter()
        with stage.operator(wait=False):
            seconds = await watch.until(lambda: f"{name}-master-0" in watch.objects) - started
    stage.server.api.delete("pytorchjobs", name, NAMESPACE)
    return seconds


async def run_to_success(stage, script=""):
    """Returns the job as the operator left it, then its children."""
    api, names = stage.server.api, pod_names(ORIGINAL, 2)
    with stage.operator() as operator:
        await stage.world.create(pytorchjob(ORIGINAL, 2, script))
        await until(lambda: len(api.list("pods", NAMESPACE)) == 2)
        await stage.world.send_all(map(kubelet.running, names))
        await wait_until_running(stage, ORIGINAL)
        await stage.world.send_all(kubelet.exited(name, 0) for name in names)
        await until(lambda: "completionTime" in api.get("pytorchjobs", ORIGINAL, NAMESPACE)["status"])
        await stage.calm(operator)
    kinds = {"pytorchjobs": "PyTorchJob", "services": "Service", "pods": "Pod"}
    return [
        (plural, obj | {"kind": kind})
        for plural, kind in kinds.items()
        for obj in api.list(plural, NAMESPACE)
    ]


async def copy_job(stage, original, name):
    renames = {ORIGINAL: name}
    for plural, obj in original:
        text = orjson.dumps(obj).decode()
        for old, new in renames.items():
            text = text.replace(old, new)
        copy = orjson.loads(text)
        for assigned in ("uid", "resourceVersion", "managedFields"):
            copy["metadata"].pop(assigned, None)
        stored = (await stage.world.create(copy))["metadata"]
        renames[obj["metadata"]["uid"]] = stored["uid"]
        if plural != "services":
            await stage.world.send(
                *change(plural, NAMESPACE, stored["name"], {"status": copy["status"]}, "status")
            )
