"""What a failure costs, whatever else happens around it."""

import pytest

from tests.support import kubelet
from tests.support.jobs import job, without_agent
from tests.support.world import World

FATAL = {"fatal-exit-codes": "78"}
REFUSED = "ConnectionRefusedError: license server: Connection refused"
NO_DEVICE = "nvidia-container-cli: load library failed: libnvidia-ml.so.1: no such file or directory"


@pytest.mark.parametrize("peer", [(1,), (134,), (139,), (1, "ValueError: x")], ids=str)
@pytest.mark.parametrize("seconds_later", [0, 1])
@without_agent
def test_a_listed_code_decides_whatever_its_text_and_however_its_peers_end(peer, seconds_later):
    world = World(job(workers=1, options=FATAL)).start().report("worker-0", kubelet.exited, 78, REFUSED)
    world.now += seconds_later
    world.report("master-0", kubelet.exited, *peer).settle()
    assert (world.state, world.root[0]) == ("Failed", "worker-0")


@without_agent
def test_a_kill_waits_for_a_fatal_code_that_is_reported_late():
    world = World(job(options=FATAL)).start()
    failed_at = world.now
    world.wait(1).report("master-0", kubelet.exited, 134).settle().wait(1)
    world.report("worker-0", lambda pod, now: kubelet.exited(pod, 78, now=failed_at)).settle()
    assert world.wait(3).state == "Failed"


@pytest.mark.parametrize("grace", [None, 0])
@pytest.mark.parametrize("operator_restarts", [False, True])
@pytest.mark.parametrize(("code", "state", "counts"), [(78, "Failed", (0, 0)), (1, "Restarting", (1, 1))])
def test_a_crash_that_was_seen_stays_the_root_when_the_pods_are_removed(
    grace, operator_restarts, code, state, counts
):
    world = (
        World(job(options=FATAL)).start().report("worker-1", kubelet.exited, code, "KeyError: 'lr'").settle()
    )
    for name in world.pods:
        world.delete_pod(name, grace)
    (world.restart_operator() if operator_restarts else world).settle().wait(3)
    assert (world.state, world.counts, world.root) == (state, counts, ("worker-1", "Crashed"))
    assert "KeyError: 'lr'" in world.status["failures"][0]["message"]


def test_a_failure_that_was_seen_first_stays_the_root_of_a_later_kill():
    world = World(job()).start().report("worker-1", kubelet.exited, 1, "KeyError: 'lr'").settle().wait(1)
    assert world.report("master-0", kubelet.exited, 137).settle().wait(2).root[0] == "worker-1"


def test_a_deletion_well_after_a_crash_does_not_make_it_free_though_both_are_seen_at_once():
    world = World(job()).start().report("worker-1", kubelet.exited, 1, "KeyError: 'lr'")
    world.now += 60
    assert world.delete_pod("master-0").restart_operator().settle().wait(3).counts == (1, 1)


@pytest.mark.parametrize("reason", ["SysctlForbidden", "SMTAlignmentError", "AppArmor", "PodOSNotSupported"])
def test_a_pod_that_the_kubelet_rejects_for_its_spec_is_counted(reason):
    world = World(job()).report("master-0", kubelet.rejected, reason, "Pod was rejected: no").settle()
    assert (world.counts, world.root) == ((1, 1), ("master-0", "PodRejected"))
    assert reason in world.message
    assert World(job(policy="Never")).report("master-0", kubelet.rejected, reason).settle().state == "Failed"


@pytest.mark.parametrize(
    "reason", ["OutOfnvidia.com/gpu", "NodeAffinity", "UnexpectedAdmissionError", "NodeShutdown"]
)
def test_a_pod_that_the_kubelet_rejects_for_its_nodes_state_is_not(reason):
    assert World(job(policy="Never")).report("master-0", kubelet.rejected, reason).settle().counts == (1, 0)


@pytest.mark.parametrize("policy", ["OnFailure", "Never"])
@without_agent
def test_a_passing_fault_of_the_runtime_costs_neither_the_wait_nor_a_restart(policy):
    world = World(job(policy=policy))
    first = world.uids
    world.report("worker-0", kubelet.init_failed, 128, NO_DEVICE, "StartError").settle()
    assert {name for name, uid in world.uids.items() if uid != first[name]} == {"worker-0"}
    assert (world.pods["worker-0"]["spec"]["initContainers"][0]["name"], world.counts) == (
        "init-pytorch",
        (0, 0),
    )

    for _ in range(3):
        assert "initContainers" in world.pods["worker-0"]["spec"]
        world.report("worker-0", kubelet.init_failed, 128, NO_DEVICE, "StartError").settle().wait(20)
    assert ("initContainers" in world.pods["worker-0"]["spec"], world.counts) == (False, (0, 0))


@pytest.mark.parametrize(
    "said",
    [
        'exec: "sh": executable file not found in $PATH',
        "executable file `sh` not found in $PATH: No such file",
        'error finding executable "sh" in PATH',
    ],
)
@without_agent
def test_a_missing_shell_turns_the_wait_off_in_any_runtimes_words(said):
    world = World(job()).report("worker-0", kubelet.init_failed, 128, said, "StartError").settle()
    assert "initContainers" not in world.pods["worker-0"]["spec"]


def test_a_pod_that_is_deleted_as_its_wait_container_fails_is_not_counted():
    world = World(job(options={"restart-in-place": "false"}))
    world.report("worker-0", kubelet.init_failed, 128, NO_DEVICE, "StartError")
    assert world.delete_pod("worker-0").settle().counts == (1, 0)


RESTART_ON_42 = [{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]


@pytest.mark.parametrize("policy", ["OnFailure", "Never"])
@pytest.mark.parametrize(
    "own", [{"restartPolicy": "OnFailure"}, {"restartPolicy": "Never", "restartPolicyRules": RESTART_ON_42}]
)
def test_a_container_that_restarts_by_a_policy_of_its_own_restarts_the_group(policy, own):
    world = World(job(policy=policy, container=own)).start().report("worker-0", kubelet.running, 1, 42)
    assert (world.settle().wait(3).state, world.counts) == ("Restarting", (1, 1))


def test_an_exit_that_the_containers_own_rules_do_not_retry_is_final_under_never():
    own = {"restartPolicy": "Never", "restartPolicyRules": RESTART_ON_42}
    world = World(job(policy="Never", container=own)).start().report("worker-0", kubelet.exited, 1)
    assert world.settle().wait(3).state == "Failed"


@pytest.mark.parametrize(
    "manifest", [job(), job(workers=0), job(run_policy={"backoffLimit": 0})], ids=["group", "alone", "limit"]
)
@pytest.mark.parametrize("code", [1, 137, 143])
def test_an_exit_that_proves_to_be_a_nodes_shutdown_is_free(manifest, code):
    world = World(manifest).start().report("master-0", kubelet.stopping, code).settle().wait(2)
    world.report("master-0", kubelet.shut_down).settle()
    assert (world.counts, world.root) == ((1, 0), ("master-0", "NodeLost"))


@without_agent
def test_a_pod_that_volcano_preempts_says_nothing_against_its_node():
    world = World(job())
    for _ in range(2):
        world.start().report("worker-0", kubelet.marked_by_volcano).delete_pod("worker-0")
        # The kubelet's next report overwrites Volcano's condition.
        world.report("worker-0", kubelet.running).settle()
        assert world.root == ("worker-0", "Preempted")
        world.confirm_stopped().wait(10)
    assert (world.counts, "affinity" in world.pods["worker-0"]["spec"]) == ((2, 0), False)
