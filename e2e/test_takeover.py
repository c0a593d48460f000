"""Installing over Kubeflow's operator while its job trains. The test plays that operator's part."""

import json
import os

import pytest

from e2e.support import manifests
from e2e.support.cluster import is_ready, kubectl, wait_for
from e2e.support.manifests import TORCH, training_pod
from e2e.support.release import CRD, Release
from e2e.support.training import final_weights, hurry, wait_until_mid_run
from tests.support.other_projects import StandIns

pytestmark = pytest.mark.exclusive

PORT = 23456


@pytest.fixture
def kubeflows_crd(request, cluster):
    crd = StandIns.crd()
    request.getfixturevalue("no_operator")
    kubectl("delete", "customresourcedefinition", CRD)
    kubectl("apply", "--server-side", "--filename", "-", stdin=json.dumps(crd))
    cluster.api.wait_until_served(crd)


def start_rank_as_kubeflow_does(namespace, owner, role, rank):
    name = f"job-{role}-0"
    selector = {
        "operator-name": "pytorchjob-controller",
        "job-name": "job",
        "replica-type": role,
        "replica-index": "0",
    }
    selector = {f"training.kubeflow.org/{key}": value for key, value in selector.items()}
    reference = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "job", "uid": owner}
    owners = [reference | {"controller": True, "blockOwnerDeletion": True}]
    labels = selector | ({"training.kubeflow.org/job-role": "master"} if rank == 0 else {})
    env = {
        "PYTHONUNBUFFERED": 1,
        "MASTER_PORT": PORT,
        "MASTER_ADDR": "job-master-0",
        "WORLD_SIZE": 2,
        "RANK": rank,
    }

    image = f"{os.environ['E2E_REGISTRY']}/stand-ins/{TORCH}"
    spec = training_pod("python", "/code/train.py", image=image, restartPolicy="OnFailure")
    spec["containers"][0]["env"] = [{"name": key, "value": str(value)} for key, value in env.items()]
    spec["containers"][0]["ports"] = [{"name": "pytorchjob-port", "containerPort": PORT}]
    service = {
        "clusterIP": "None",
        "selector": selector,
        "ports": [{"name": "pytorchjob-port", "port": PORT}],
    }
    namespace.create(
        "Service", name, metadata={"name": name, "labels": selector, "ownerReferences": owners}, spec=service
    )
    namespace.create(
        "Pod", name, metadata={"name": name, "labels": labels, "ownerReferences": owners}, spec=spec
    )
    # In place of Kubeflow's init container, which needs an image of its own.
    wait_for(lambda: is_ready(namespace.api.get("pods", name, namespace.name)))


def write_status_as_kubeflow_does(namespace, name, *states, **fields):
    then = "2024-01-01T00:00:00Z"
    times = {"lastUpdateTime": then, "lastTransitionTime": then}
    conditions = [
        {"type": state, "status": "True", "reason": f"PyTorchJob{state}", **times} for state in states
    ]
    status = {"conditions": conditions, "startTime": then, **fields}
    return namespace.api.patch("pytorchjobs", name, namespace.name, {"status": status}, "status")


@pytest.mark.usefixtures("kubeflows_crd")
def test_a_training_job_finishes_in_the_same_pods_and_a_finished_one_is_not_rerun(cluster, namespace):
    namespace.prepare_training(paced=True)
    spec = training_pod("python", "/code/train.py")
    finished = namespace.submit(manifests.job(spec, spec, name="finished"))
    verdict = write_status_as_kubeflow_does(namespace, "finished", "Created", "Succeeded")["status"]
    job = namespace.submit(manifests.job(spec, spec))
    active = {"Master": {"active": 1}, "Worker": {"active": 1}}
    stored = write_status_as_kubeflow_does(namespace, "job", "Created", "Running", replicaStatuses=active)
    for rank, role in enumerate(("master", "worker")):
        start_rank_as_kubeflow_does(namespace, stored["metadata"]["uid"], role, rank)
    wait_until_mid_run(job, world_size=2)
    pods = job.uids()

    Release(cluster).install("--take-ownership", "--force-conflicts")
    wait_for(lambda: job.status().get("ready") == "2/2")
    hurry(job)

    final_weights(job, world_size=2)
    assert job.uids() == pods
    assert [job.container(pod)["restartCount"] for pod in pods] == [0, 0]
    assert not job.status().get("restarts")
    assert finished.pods() == {}
    assert finished.status()["conditions"] == verdict["conditions"]
