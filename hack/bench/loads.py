"""Loads that one tenant can bring. Each runs at a tenth of its size and at the whole, beside small jobs."""

import asyncio
import math
import socket
import time
from contextlib import asynccontextmanager

import aiohttp

from hack.bench import kubelet
from hack.bench.finished import copy_job, run_to_success
from hack.bench.stage import NAMESPACE, new_stage, peak_mib
from hack.bench.wire import IN_FLIGHT, Watch, creation, in_parallel
from hack.bench.workload import children, pod_names, pytorchjob
from tests.support.waiting import until

OTHERS = "others"
SMALL_JOB_EVERY_SECONDS, PROBE_EVERY_SECONDS = 0.5, 0.02
NCCL_TAIL = "".join(
    f"frame #{n}: c10d::ProcessGroupNCCL::watchdogHandler() + 0x{n:x} in /usr/lib/libtorch_cuda.so\n"
    for n in range(20)
)
NCCL_TAIL += "what():  [Rank {}] NCCL error: remote process exited or there was a network error\n"


@asynccontextmanager
async def _watched(stage):
    """A new operator, and the figures of its life.

    The slowest /healthz bounds each hold of its event loop.
    """
    stage.server.new_namespace(OTHERS)
    figures, submitted, holds = {}, {}, [0]

    async def probe(port):
        async with aiohttp.ClientSession() as session:
            while True:
                began = time.perf_counter()
                async with session.get(f"http://127.0.0.1:{port}/healthz"):
                    holds.append(time.perf_counter() - began)
                await asyncio.sleep(PROBE_EVERY_SECONDS)

    async def submit_small_jobs():
        while True:
            name = f"small-{len(submitted)}"
            began = time.perf_counter()
            await stage.world.create(pytorchjob(name, 2, namespace=OTHERS))
            submitted[f"{name}-master-0"] = began
            await asyncio.sleep(SMALL_JOB_EVERY_SECONDS)

    async with Watch(stage.world, "pods", OTHERS) as watch:
        # The benchmark's own TLS handshakes would hold its loop, and so count as the operator's delay.
        await asyncio.gather(*(stage.world.send("GET", "/version") for _ in range(IN_FLIGHT + 1)))
        with stage.operator(wait=False, leader_elect=True) as operator:
            await until(lambda: operator.probe("/healthz") == 200)
            began = time.perf_counter()
            tasks = [asyncio.create_task(each) for each in (probe(operator.port), submit_small_jobs())]
            yield operator, figures
            figures["seconds"] = time.perf_counter() - began
            await watch.until(lambda: submitted)
            for task in tasks:
                task.cancel()
            await watch.until(lambda: submitted.keys() <= watch.first_seen.keys())
            waits = sorted(watch.first_seen[pod] - at for pod, at in submitted.items())
            figures |= {
                "mib": peak_mib(operator),
                "hold": max(holds),
                "p99": waits[math.ceil(0.99 * len(waits)) - 1],
            }
            assert "Could not renew" not in operator.log()


async def _until_metric(operator, least, name, **labels):
    """In a thread, so that a slow answer is not taken for a hold of the operator's loop."""
    while await asyncio.to_thread(operator.metric, f"pytorchjob_operator_{name}", **labels) < least:  # noqa: ASYNC110
        await asyncio.sleep(0.5)


async def full_quota(stage, scale):
    limit, count = {"hard": {"pods": "0"}}, scale(100)
    quota = stage.server.api.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": limit}, NAMESPACE
    )
    stage.server.api.replace(quota | {"status": limit | {"used": {"pods": "0"}}}, "status")
    await stage.world.send_all(creation(pytorchjob(f"job-{number}", 1000)) for number in range(count))
    async with _watched(stage) as (operator, figures):
        await _until_metric(operator, count, "jobs_diagnosed", reason="QuotaExceeded")
    return figures


async def inline_scripts(stage, scale):
    count = scale(70)
    async with _watched(stage) as (operator, figures):
        await stage.world.send_all(
            creation(pytorchjob(f"job-{number}", 100, "#" * 10_000)) for number in range(count)
        )
        await _until_metric(
            operator, 100 * count, "api_requests_total", verb="create", resource="pods", code="201"
        )
    return figures


async def kept_jobs(stage, scale):
    """Only the jobs are kept, as under cleanPodPolicy All."""
    original, count = (await run_to_success(stage, "#" * 50_000))[:1], scale(3500)
    await in_parallel(range(count - 1), lambda number: copy_job(stage, original, f"kept-{number}"))
    await stage.calm()
    async with _watched(stage) as (operator, figures):
        await _until_metric(operator, count, "reconcile_seconds_count")
    return figures


async def unknown_options(stage, scale):
    annotations = {f"pytorchjob-operator/unknown-{number}": "" for number in range(scale(5000))}
    async with _watched(stage) as (operator, figures):
        await stage.world.send_all(
            creation(pytorchjob(f"job-{n}", 2, annotations=annotations)) for n in range(8)
        )
        await _until_metric(operator, 8, "jobs_diagnosed", reason="InvalidOption")
    return figures


async def failed_ranks(stage, scale):
    """The worst case: the operator starts, and finds all of them at once."""
    pods = scale(20_000)
    job = pytorchjob("large", pods)
    job["spec"]["runPolicy"] = {"backoffLimit": 0}
    stored = job | {"metadata": (await stage.world.create(job))["metadata"]}
    await stage.world.send_all(creation(child) for child in children(stored) if child["kind"] == "Pod")
    await stage.world.send_all(
        kubelet.exited(name, 134, NCCL_TAIL.format(name)) for name in pod_names("large", pods)
    )
    await stage.calm()
    async with _watched(stage) as (operator, figures):
        await _until_metric(operator, 1, "jobs", state="Failed")
    return figures


async def hanging_webhook(stage, scale):
    count = scale(100)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
        webhook = {
            "name": "hangs.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        stage.server.api.create(header | {"metadata": {"name": "hangs"}, "webhooks": [webhook]})
        async with _watched(stage) as (operator, figures):
            await stage.world.send_all(creation(pytorchjob(f"job-{number}", 4)) for number in range(count))
            await _until_metric(operator, min(count, 50), "api_requests_total", resource="pods", code="500")
    return figures


def at_two_sizes(load):
    async def scenario(stage, scale):
        async with new_stage() as other:
            tenth = await load(other, lambda size: scale(size // 10))
        return {"tenth": tenth, "whole": await load(stage, scale)}

    return scenario
