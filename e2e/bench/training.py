"""Times examples/train.py to its first all-reduce: two pods on two nodes that have the image.

The end of each measure is the runtime's stamp on rank 0's log line. The nodes share this machine's clock.
"""

import json
import os
import random
import re
import time
from datetime import datetime
from functools import partial

from e2e.support import manifests
from e2e.support.causes import evict
from e2e.support.cluster import kubectl, wait_for
from e2e.support.jobs import TRAIN, Job, Namespace
from e2e.support.manifests import TORCH, on_nodes, training_pod
from tests.support import waiting

MASTER = "job-master-0"
KILL = "kill -KILL $(pidof python)"
FLAGS = ("--steps=1000000", "--pause=0.05")


def _pods(cluster, **fields):
    command = ("python", "/code/blocking.py", *FLAGS)
    nodes = cluster.nodes()[:2]
    return [training_pod(*command, affinity=on_nodes(node), **fields) for node in nodes]


def first_all_reduce_after(namespace, moment):
    def logged():
        line = re.search(r"(\S+) rank 0/2: first all-reduce", namespace.log(MASTER, timestamps="true"))
        return line and max(0, datetime.fromisoformat(line[1]).timestamp() - moment)

    return wait_for(logged, "an all-reduce")


def prepare(namespace):
    """Lets the pods of the last measure go, so that they take no processor time from this one."""
    wait_for(lambda: not namespace.cluster.pods_of_tests())
    namespace.prepare_training()
    namespace.kubectl("wait", "pvc/checkpoints", "--for=jsonpath={.status.phase}=Bound", "--timeout=60s")


def by_hand(cluster):
    """The floors of a start and of a recovery.

    Both pods are made at once, and neither waits: importing torch gives DNS its head start. Then one rank is
    killed, and the other as soon as the API server shows that. The kubelets restart them with no barrier.
    """
    with Namespace(cluster) as namespace:
        prepare(namespace)
        pods = _pods(
            cluster, image=f"{os.environ['E2E_REGISTRY']}/stand-ins/{TORCH}", restartPolicy="OnFailure"
        )
        submitted = time.time()
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"rank": "0"}}
        namespace.create("Service", MASTER, spec=service)
        for rank, (name, spec) in enumerate(zip((MASTER, "job-worker-0"), pods, strict=True)):
            env = {"MASTER_ADDR": MASTER, "MASTER_PORT": "23456", "WORLD_SIZE": "2", "RANK": str(rank)}
            spec["containers"][0]["env"] = [{"name": key, "value": value} for key, value in env.items()]
            # Process 1 cannot be killed from inside its container.
            spec["containers"][0]["command"][:0] = ["sh", "-c", '"$@"; exit', "sh"]
            namespace.create("Pod", name, metadata={"name": name, "labels": {"rank": str(rank)}}, spec=spec)
        start, job = first_all_reduce_after(namespace, submitted), Job(namespace, "job")
        worker, disturbed = partial(cluster.api.get, "pods", "job-worker-0", namespace.name), _out_of_step()
        job.execute("worker-0", KILL)
        waiting.wait_for(lambda: "terminated" in str(worker()["status"]), interval=0.02)
        job.execute("master-0", KILL)
        return start, first_all_reduce_after(namespace, disturbed)


def _out_of_step():
    """A kubelet looks at its containers once a second. A real fault comes at any point in between."""
    time.sleep(random.random())
    return time.time()


def _start(namespace, options=None):
    prepare(namespace)
    manifest = manifests.job(*_pods(namespace.cluster), options=options)
    submitted = time.time()
    job = namespace.submit(manifest)
    return job, first_all_reduce_after(namespace, submitted)


def with_operator(cluster):
    """The seconds of a start, and of a recovery from a killed rank in the same pods."""
    with Namespace(cluster) as namespace:
        job, start = _start(namespace)
        recovery, kept = _recover(job, partial(job.execute, "worker-0", KILL))
        assert kept == 2
        return start, recovery


def _from_the_command(namespace, *command, **options):
    prepare(namespace)
    began = time.time()
    kubectl(*command, **options)
    return first_all_reduce_after(namespace, began)


def start_with_run(cluster):
    with Namespace(cluster) as namespace:
        flags = [f"--namespace={namespace.name}", "--detach", "--name=job", "--nodes=2", f"--image={TORCH}"]
        return _from_the_command(namespace, "pytorchjob", "run", *flags, "train.py", *FLAGS, cwd=TRAIN.parent)


def start_with_apply(cluster):
    """The same job, under torchrun, with its script in a ConfigMap that is there already."""
    with Namespace(cluster) as namespace:
        spec = training_pod("torchrun", "/code/train.py", *FLAGS)
        manifest = json.dumps(manifests.job(spec, spec, nprocPerNode="1"))
        return _from_the_command(
            namespace, "apply", f"--namespace={namespace.name}", "--filename=-", stdin=manifest
        )


def _recover(job, disturb):
    """In the worst case: every DNS replica has just been asked for rank 0's address."""
    job.execute("worker-0", f"for _ in $(seq 10); do getent ahosts {MASTER}; done")
    before, disturbed = job.uids(), _out_of_step()
    disturb()
    seconds = first_all_reduce_after(job.namespace, disturbed)
    return seconds, sum(uid == before[name] for name, uid in job.uids().items())


def recover_from_kills(cluster, *, in_place):
    """The seconds of three in a row. Ranks take turns, so that no node is blamed twice before the last."""
    with Namespace(cluster) as namespace:
        job, _ = _start(namespace, {"restart-in-place": in_place})
        kills = (partial(job.execute, pod, KILL) for pod in ("worker-0", "master-0", "worker-0"))
        seconds, kept = zip(*(_recover(job, kill) for kill in kills), strict=True)
        assert kept[0] == 2 * in_place
        return seconds


def recover_from_eviction(cluster, pod):
    with Namespace(cluster) as namespace:
        job, _ = _start(namespace)
        seconds, kept = _recover(job, partial(evict, job, pod))
        assert kept == 1
        return seconds
