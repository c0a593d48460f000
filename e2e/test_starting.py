"""What a rank finds when it starts, whatever its image and its namespace's rules."""

import pytest

from e2e.support import manifests
from e2e.support.cluster import wait_for
from e2e.support.manifests import HOLD, NO_SHELL, RESTRICTED, TORCH, pod, restricted, shell
from pytorchjob_operator.agent.wire.protocol import RANK0_LINE

ALL_RANKS = {"success-policy": "AllRanks"}


def test_a_worker_reaches_the_master_by_name_at_its_first_try(namespace):
    master = pod(shell(f'httpd -p "$MASTER_PORT" -h /etc && {HOLD}'))
    # A name that does not resolve ends the job. A port that is not open yet is the launcher's to retry.
    ask = 'wget -qO- "http://$MASTER_ADDR:$MASTER_PORT/hostname"'
    worker = pod(
        shell(f'until {ask} 2>/tmp/error; do grep "bad address" /tmp/error && exit 1; sleep 1; done')
    )
    job = namespace.submit(manifests.job(master, worker, workers=2, policy="Never"))

    for name in ("worker-0", "worker-1"):
        job.wait_for_line(name, "^job-master-0$")


@pytest.mark.parametrize("is_restricted", [False, True])
def test_an_agent_holds_its_worker_back_with_no_init_container(namespace, is_restricted):
    """Restricted, it cannot write /etc/hosts, and has to go by DNS."""
    ask = 'getent ahosts "$MASTER_ADDR" && ' + HOLD
    master = pod(shell(HOLD, image=TORCH), initContainers=[shell(HOLD, name="download")])
    worker = pod(shell(ask, image=TORCH))
    job = namespace.submit(manifests.job(master, restricted(worker) if is_restricted else worker))
    job.wait_for_line("worker-0", RANK0_LINE)
    assert "initContainers" not in job.pods()["worker-0"]["spec"]
    assert (job.state(), job.status()["ready"]) == ("Created", "0/2")
    assert "WaitingForRank0" in namespace.plugin("status", job.name)

    job.release("master-0", "download")
    job.wait_until("Running")
    job.wait_for_line("worker-0", job.pods()["master-0"]["status"]["podIP"])
    assert job.status()["restarts"] == 0


def test_one_annotation_removes_the_init_container(namespace):
    spec = pod(shell("echo rank $RANK"))
    job = namespace.submit(manifests.job(spec, spec, options={"start-wait": "false", **ALL_RANKS}))

    job.wait_until("Succeeded")
    assert job.log("worker-0") == "rank 1\n"
    assert [pod["spec"].get("initContainers") for pod in job.pods().values()] == [None, None]


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_an_image_with_no_shell_runs_without_the_wait(namespace, policy):
    spec = pod({"name": "pytorch", "image": NO_SHELL, "command": ["/usr/bin/env"]})
    job = namespace.submit(manifests.job(spec, spec, policy=policy, options=ALL_RANKS))

    status = job.wait_until("Succeeded")
    assert "RANK=1" in job.log("worker-0").splitlines()
    assert "initContainers" not in job.pods()["worker-0"]["spec"]
    assert not status.get("countedRestarts")


def test_a_job_that_complies_runs_in_a_restricted_namespace(namespace):
    namespace.api.patch("namespaces", namespace.name, None, {"metadata": {"labels": RESTRICTED}})
    spec = restricted(pod(shell(HOLD)))
    job = namespace.submit(manifests.job(spec, spec))

    job.wait_until("Running")
    assert job.container("worker-0", "init-pytorch")["state"]["terminated"]["exitCode"] == 0
    job.release("master-0")
    job.wait_until("Succeeded")


def test_workers_wait_while_only_the_master_downloads(namespace):
    master = pod(shell(HOLD), initContainers=[shell(HOLD, name="download")])
    job = namespace.submit(manifests.job(master, pod(shell(f"echo started; {HOLD}")), policy="Never"))
    job.wait_for_line("worker-0", "Waiting for job-master-0", container="init-pytorch")
    wait_for(lambda: job.pods()["master-0"]["status"].get("podIP"))
    wait_for(lambda: "running" in job.container("master-0", "download").get("state", {}))
    assert job.pods()["worker-0"]["metadata"]["annotations"]["pytorchjob-operator/rank0-address"] == "hold"

    job.release("master-0", "download")
    job.wait_until("Running")
    began = {name: job.container(name)["state"]["running"]["startedAt"] for name in job.pods()}
    assert began["worker-0"] >= began["master-0"]


def test_an_elastic_job_that_is_scaled_past_its_maximum_gets_no_more_pods(namespace):
    elastic = {"minReplicas": 1, "maxReplicas": 2, "maxRestarts": 3}
    job = namespace.submit(manifests.job(None, pod(shell(HOLD)), elasticPolicy=elastic))
    job.wait_until("Running")

    namespace.kubectl("scale", "pytorchjob", job.name, "--replicas=4")
    wait_for(lambda: job.status()["ready"] == "2/2")
    assert sorted(job.pods()) == ["worker-0", "worker-1"]
    assert (job.state(), "--replicas 2" in job.status()["diagnosis"]["message"]) == ("Running", True)
