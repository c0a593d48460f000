"""Pods are made, and let go, whatever the cluster or rank 0 puts in their way."""

import pytest

from pytorchjob_operator.policy.inputs.observed import Refusal
from pytorchjob_operator.policy.plan import Kind
from tests.support import kubelet
from tests.support.jobs import elastic_job, job, replicas
from tests.support.world import World

ADDRESS = "pytorchjob-operator/rank0-address"
DOWNLOADS = replicas(initContainers=[{"name": "download", "image": "curl"}])


def told(world, name="worker-0"):
    return world.pods[name]["metadata"].get("annotations", {}).get(ADDRESS)


def test_workers_are_held_while_only_the_master_downloads():
    world = World(job(master=DOWNLOADS))
    world.report("master-0", kubelet.initializing).report("worker-0", kubelet.initializing).settle()
    assert told(world.wait(3600)) == "hold"
    assert told(world.report("master-0", kubelet.running).settle()) == "127.1.0.1"


@pytest.mark.parametrize(
    ("in_place", "waiting"), [("true", kubelet.running), ("false", kubelet.initializing)]
)
def test_a_worker_is_held_before_its_own_fallback_whatever_delays_rank_0(in_place, waiting):
    """The Master has its address, and pulls a large image."""
    world = World(job(options={"restart-in-place": in_place}))
    world.report("master-0", kubelet.initializing).report("worker-0", waiting)
    assert (told(world.settle().wait(59)), told(world.wait(1))) == (None, "hold")


def test_a_worker_whose_agent_waits_does_not_count_as_training():
    world = World(job()).report("worker-0", kubelet.running).report("worker-1", kubelet.running)
    world.report("master-0", kubelet.creating).settle()
    assert (world.state, world.status["ready"], told(world)) == ("Created", "0/3", None)
    assert "active" not in world.status["replicaStatuses"]["Worker"]

    world.report("master-0", kubelet.running).settle()
    assert (world.state, world.status["ready"], told(world)) == ("Running", "3/3", "127.1.0.1")


def test_a_worker_whose_agent_waits_keeps_its_pod_when_rank_0_is_lost():
    world = World(job(workers=1)).report("worker-0", kubelet.running).report("master-0", kubelet.creating)
    before = world.settle().uids
    world.delete_pod("master-0", grace=0).run_agents()
    assert world.uids["master-0"] != before["master-0"]
    assert world.agents.of(world.pods["worker-0"]).attempt is None

    world.start().run_agents()
    assert (world.state, world.uids["worker-0"], told(world)) == ("Running", before["worker-0"], "127.2.0.1")


def test_under_host_network_rank_0_is_released_before_the_others():
    world = World(job(hostNetwork=True)).report("master-0", kubelet.initializing).settle()
    assert (told(world, "master-0"), told(world)) == ("127.1.0.1", None)


@pytest.mark.parametrize(
    ("has", "message"),
    [
        (
            "/dev/shm",
            'spec.containers[0].volumeMounts[2].mountPath: Invalid value: "/dev/shm": must be unique',
        ),
        ("init-pytorch", 'spec.initContainers[1].name: Duplicate value: "init-pytorch"'),
        ("pytorchjob-port", 'spec.containers[0].ports[1].name: Duplicate value: "pytorchjob-port"'),
        ("searches", "spec.dnsConfig.searches: Invalid value: must not have more than 32 search paths"),
        ("FallbackToLogsOnError", "denied the request: terminationMessagePolicy must be File"),
    ],
)
def test_pods_are_made_without_an_addition_of_ours_that_the_cluster_refuses(has, message):
    world = World(job(options={"services": "Shared", "restart-in-place": "false"}), run=False)
    world.refuse = lambda body: body["kind"] == "Pod" and has in str(body["spec"]) and (422, message)
    assert (len(world.settle().pods), world.reason) == (3, None)
    assert message in world.event("AdditionOmitted")
    assert ("worker-1" in world.all(Kind.SERVICE)) == (has == "searches")
    world.start().delete_pod("worker-0").settle().confirm_stopped()
    assert (len(world.pods), sum(event.reason == "AdditionOmitted" for event in world.events)) == (3, 1)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (job(), 'violates PodSecurity: containers "init-pytorch", "pytorch" must set runAsNonRoot'),
        (
            job(container={"volumeMounts": [{"name": "v", "mountPath": "/dev/shm"}]}),
            '"/dev/shm": must be unique',
        ),
    ],
)
def test_a_refusal_that_is_the_jobs_own_drops_nothing(manifest, message):
    world = World(manifest, run=False)
    world.refuse = lambda body: body["kind"] == "Pod" and (403, message)
    assert message in world.settle().message
    assert world.event("AdditionOmitted") is None


def test_services_and_the_autoscaler_are_made_though_the_last_pods_are_refused():
    world = World(elastic_job(workers=4, policy_fields={"metrics": [{"type": "Resource"}]}), run=False)
    world.refuse = lambda body: (
        body["kind"] == "Pod" and len(world.pods) == 2 and (403, "exceeded quota: gpus")
    )
    assert (world.settle().reason, len(world.pods)) == ("QuotaExceeded", 2)
    assert (len(world.all(Kind.SERVICE)), len(world.all(Kind.AUTOSCALER))) == (5, 1)


def test_a_refused_delete_is_the_diagnosis_until_the_pods_go():
    world = World(job()).start().report("worker-0", kubelet.exited, 137)
    world.facts["change_refusal"] = Refusal(Kind.POD, "train-master-0", 403, "denied by policy", "delete")
    world.write_to = lambda write: True
    assert world.settle().reason == "WriteRefused"
    assert "train-master-0 cannot be deleted: denied by policy." in world.message
    del world.write_to
    assert world.settle().reason == "Crashed"
