"""With the benchmark playing the kubelets: releasing the workers, status writes, and a group restart."""

import asyncio
import time
from functools import partial

import orjson

from hack.bench import kubelet
from hack.bench.stage import NAMESPACE
from hack.bench.turns import take_turns
from hack.bench.wire import Watch, change, creation
from hack.bench.workload import children, pod_names, pytorchjob
from pytorchjob_operator.api.names import ADDRESS_ANNOTATION, ATTEMPT_LABEL, ORDER_ANNOTATION
from tests.support.api import path_of

STARTING_SECONDS = 10


def _annotated(watch, annotation):
    return sum(annotation in pod["annotations"] for pod in watch.objects.values())


def all_released(watch, pods):
    return _annotated(watch, ADDRESS_ANNOTATION) >= pods - 1


def all_replaced(watch, pods):
    return len(watch.objects) == pods and all(
        pod["labels"][ATTEMPT_LABEL] == "1" for pod in watch.objects.values()
    )


async def wait_until_running(stage, name):
    async with asyncio.timeout(600):
        while True:
            job = orjson.loads(await stage.world.send("GET", path_of("pytorchjobs", NAMESPACE, name)))
            if job.get("status", {}).get("conditions", [{}])[-1].get("type") == "Running":
                return
            await asyncio.sleep(0.05)


async def release(stage, scale):
    """The worst case: rank 0 gets its address only once every worker exists, so each needs a write."""
    pods = scale(1000)
    job, (master, *workers) = pytorchjob("one", pods), pod_names("one", pods)

    async def time_until_released(create, annotate):
        async with Watch(stage.world, "pods", NAMESPACE) as watch:
            started = time.perf_counter()
            await create()
            await watch.until(lambda: len(watch.objects) == pods)
            await stage.world.send(*kubelet.running(master))
            await asyncio.gather(stage.world.send_all(map(kubelet.running, workers)), annotate())
            return await watch.until(lambda: all_released(watch, pods)) - started

    async def operator():
        with stage.operator():
            return await time_until_released(lambda: stage.world.create(job), lambda: asyncio.sleep(0))

    async def bare():
        creates = [creation(child) for child in children(job)]
        patch = {"metadata": {"annotations": {ADDRESS_ANNOTATION: kubelet.RANK0_ADDRESS}}}
        patches = [change("pods", NAMESPACE, worker, patch) for worker in workers]
        async with stage.bare_client() as client:
            return await time_until_released(
                lambda: client.send_all(creates), lambda: client.send_all(patches)
            )

    return await take_turns(stage, f"{pods} pods free to start", 5, operator=operator, bare=bare)


async def status_writes(stage, scale):
    pods = scale(1000)
    with stage.operator() as operator:
        async with Watch(stage.world, "pods", NAMESPACE) as watch:
            started = time.perf_counter()
            await stage.world.create(pytorchjob("one", pods))
            created = await watch.until(lambda: len(watch.objects) == pods)
        for number, name in enumerate(pod_names("one", pods)):
            await asyncio.sleep(created + STARTING_SECONDS * number / pods - time.perf_counter())
            await stage.world.send(*kubelet.running(name))
        await wait_until_running(stage, "one")
        seconds = time.perf_counter() - started
        requests = "pytorchjob_operator_api_requests_total"
        writes = sum(operator.metric(requests, resource="pytorchjobs", verb=v) for v in ("update", "patch"))
    return {"writes": writes, "seconds": seconds}


async def _time_from_failure(stage, names, is_done, create, react, *processes):
    """Brings the pods up, fails the last, and times the reaction."""
    async with Watch(stage.world, "pods", NAMESPACE) as watch:
        await create()
        await watch.until(lambda: len(watch.objects) == len(names))
        await stage.world.send_all(map(kubelet.running, reversed(names)))
        if processes:
            await wait_until_running(stage, "one")
        await stage.calm(*processes)
        started = time.perf_counter()
        await stage.world.send(*kubelet.exited(names[-1], 137))
        await react(watch)
        return await watch.until(lambda: is_done(watch)) - started


async def group_restart(stage, scale):
    """From a rank's failure until every pod of the next attempt exists. Deleted pods go at once.

    The operator first orders the agents to stop, so that no save is cut. The bare client just deletes.
    """
    pods = scale(1000)
    job, names = (
        pytorchjob("one", pods, annotations={"pytorchjob-operator/restart-in-place": "false"}),
        pod_names("one", pods),
    )

    time_until_replaced = partial(_time_from_failure, stage, names, lambda watch: all_replaced(watch, pods))

    async def report_stops():
        await stage.world.send_all(kubelet.exited(name, 143) for name in names[:-1])

    async def obey_orders(watch):
        await watch.until(lambda: _annotated(watch, ORDER_ANNOTATION) >= pods - 1)
        await report_stops()

    async def operator():
        with stage.operator() as process:
            return await time_until_replaced(lambda: stage.world.create(job), obey_orders, process)

    async def bare():
        members = [child for child in children(job) if child["kind"] == "Pod"]
        first = [creation(pod) for pod in members]
        for pod in members:
            pod["metadata"]["labels"][ATTEMPT_LABEL] = "1"
        second = [creation(pod) for pod in members]

        async def replace(_):
            await report_stops()
            await client.send_all(("DELETE", path_of("pods", NAMESPACE, name)) for name in names)
            await client.send_all(second)

        async with stage.bare_client() as client:
            return await time_until_replaced(lambda: stage.world.send_all(first), replace)

    return await take_turns(stage, f"restart of {pods} pods", 5, operator=operator, bare=bare)


async def orders(stage, scale):
    """From a rank's failure until every other pod has been told to stop."""
    pods = scale(1000)
    job, names = pytorchjob("one", pods), pod_names("one", pods)

    time_until_told = partial(
        _time_from_failure, stage, names, lambda watch: _annotated(watch, ORDER_ANNOTATION) >= pods - 1
    )

    async def operator():
        with stage.operator() as process:
            return await time_until_told(lambda: stage.world.create(job), lambda _: asyncio.sleep(0), process)

    async def bare():
        creates = [creation(child) for child in children(job) if child["kind"] == "Pod"]
        order = {"metadata": {"annotations": {ORDER_ANNOTATION: '{"verb":"stop"}'}}}
        patches = [change("pods", NAMESPACE, name, order) for name in names[:-1]]
        async with stage.bare_client() as client:
            return await time_until_told(
                lambda: stage.world.send_all(creates), lambda _: client.send_all(patches)
            )

    return await take_turns(stage, f"an order to {pods} pods", 5, operator=operator, bare=bare)
