"""The long sweeps over hangs and healthy jobs, and what the agent and its probe cost."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from e2e.support import manifests
from e2e.support.cluster import wait_for
from e2e.support.jobs import Namespace
from e2e.support.manifests import training_pod
from e2e.support.troubles import HEALTHY, REPORT_SECONDS, Trouble, line_of, wait_for_diagnosis

_KINDS = ("sleep", "gil", "stopped", "loader", "queue", "socket", "child", "loop", "gil", "loader")
HANGS = [
    Trouble(kind, rank, place, launcher)
    for launcher, ranks in (("python", (1, 0, 0)), ("torchrun", (0, 3, 1, 2, 2)))
    for kind, rank, place in zip(
        _KINDS, cycle(ranks), cycle(("step", "forward", "data", "forward")), strict=False
    )
]
HEALTHY_STEPS = 350


def _each(cluster, measure, cases, at_once):
    def in_a_namespace(case):
        with Namespace(cluster) as namespace:
            namespace.prepare_training()
            return measure(namespace, case)

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(in_a_namespace, cases))


def _printed_time(job, pod, what):
    return float(job.wait_for_line(pod, rf"{what} at (\d+\.\d+)")[1])


def _hang(namespace, trouble):
    job = trouble.submit(namespace)
    diagnosis = wait_for_diagnosis(job, "Hung")
    late = time.time() - _printed_time(job, trouble.pod, "hangs") - REPORT_SECONDS
    has_rank = (diagnosis.get("rank"), diagnosis.get("pod")) == (trouble.rank, f"job-{trouble.pod}")
    # A stopped process cannot be asked for its line.
    has_place = ("is stopped" if trouble.kind == "stopped" else line_of(trouble.kind)) in diagnosis["message"]
    if not (has_rank and has_place):
        print(f"{trouble}: {diagnosis['message']}")
    return has_rank, has_place, late


def hangs(cluster):
    """Of each: whether the rank and the line are right, and the seconds after hang-report-seconds."""
    return _each(cluster, _hang, HANGS, 4)


def _healthy(namespace, kind):
    job = Trouble(kind).submit(namespace, env={"STEPS": HEALTHY_STEPS})
    step = job.wait_until("Succeeded")["progress"]["step"]
    warnings = {event["reason"] for event in job.events() if event["type"] == "Warning"} - {
        "VolumeUnavailable"
    }
    if warnings or step != HEALTHY_STEPS:
        print(f"{kind}: step {step}, {warnings}")
    return not warnings and step == HEALTHY_STEPS


def healthy(cluster):
    return _each(cluster, _healthy, HEALTHY, len(HEALTHY))


def _straggler(namespace, trouble):
    job = trouble.submit(namespace)
    assert wait_for_diagnosis(job, "Straggler")["rank"] == trouble.rank
    return time.time() - _printed_time(job, "master-0", "trains")


def stragglers(cluster):
    return _each(
        cluster,
        _straggler,
        [Trouble("slow", 1), Trouble("slow", 0), Trouble("slow", 2, "step", "torchrun")],
        3,
    )


def training_rates(cluster, runs):
    """With the agent and without it, in turns."""
    rates = {"true": [], "false": []}
    with Namespace(cluster) as namespace:
        namespace.prepare_training()
        for number in range(runs):
            for agent, found in rates.items():
                manifest = manifests.job(
                    training_pod("python", "/code/speed.py"),
                    name=f"{agent}-{number}",
                    options={"agent": agent},
                )
                job = namespace.submit(manifest)
                job.wait_until("Succeeded")
                found.append(float(re.search(r"rate (\S+)", job.log("master-0"))[1]))
    return rates.values()


def agent_cost(cluster):
    """Of rank 0's, which also sums up the others' reports, while the job trains."""
    with Namespace(cluster) as namespace:
        namespace.prepare_training()
        job = Trouble("healthy").submit(namespace)
        wait_for(lambda: job.status()["progress"])
        words = job.pods()["master-0"]["spec"]["containers"][0]["command"]
        return json.loads(
            namespace.plugin("exec", "job", "--", "python", "/code/agent_cost.py", words[2], words[5])
        )
