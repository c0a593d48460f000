"""`restartScope: Pod`, and jobs of one pod."""

from tests.support import kubelet
from tests.support.jobs import job
from tests.support.world import World

POD_SCOPE = {"restart-scope": "Pod"}
FETCH = {"name": "fetch", "image": "curl"}


def test_a_single_pod_restarts_in_place_and_each_crash_counts_once():
    world = World(job(workers=0, run_policy={"backoffLimit": 2})).start()
    first = world.uids
    world.report("master-0", kubelet.crash_looping, 0, text="ValueError: x").settle()
    assert (world.counts, world.reason) == ((1, 1), "Crashed")
    assert "--previous" in world.message
    world.report("master-0", kubelet.running, 1).restart_operator().settle()
    assert (world.counts, world.reason, world.state) == ((1, 1), None, "Running")
    assert world.report("master-0", kubelet.running, 2).settle().counts == (2, 2)
    world.report("master-0", kubelet.crash_looping, 2).settle()
    assert (world.state, world.reason, world.uids) == ("Failed", "BackoffLimitExceeded", first)
    assert world.pods["master-0"]["spec"]["activeDeadlineSeconds"] == 1


def test_in_pod_scope_a_failed_pod_comes_back_alone():
    world = World(job(policy="ExitCode", options=POD_SCOPE)).start()
    first = world.uids
    world.report("worker-0", kubelet.exited, 137).settle()
    assert (world.state, world.counts) == ("Restarting", (1, 1))
    assert {name for name, uid in world.uids.items() if uid != first[name]} == {"worker-0"}
    assert world.start().state == "Running"


def test_a_fatal_code_ends_a_pod_that_the_kubelet_would_restart():
    world = World(job(options=POD_SCOPE | {"fatal-exit-codes": "9"})).start()
    assert world.report("worker-0", kubelet.running, 1, 9).settle().state == "Failed"


def test_a_failing_init_container_counts_in_place_too():
    world = World(job(workers=0, initContainers=[FETCH]))
    world.report("master-0", kubelet.init_failed, 22, "HTTP 404").settle()
    assert (world.reason, world.counts) == ("InitContainerFailed", (1, 1))


def failures_of(world):
    return [(failure["reason"], failure["counted"]) for failure in world.status["failures"]]


def after_a_reboot(**how):
    world = World(job(workers=0, initContainers=[FETCH], **how)).start()
    world.report("master-0", kubelet.rebooted).settle()
    return world.report("master-0", kubelet.rebooted, "running").settle()


def test_a_reboot_is_one_free_restart_although_init_containers_run_again():
    world = after_a_reboot(run_policy={"backoffLimit": 0})
    world.report("master-0", kubelet.rebooted, 0).settle()
    assert (world.counts, failures_of(world)) == ((1, 0), [("NodeLost", False)])
    world.report("master-0", kubelet.running, 1, 255).settle()
    assert (world.counts, world.state, world.reason) == ((1, 0), "Running", None)


def test_an_init_container_that_fails_after_a_reboot_is_named_and_counted():
    world = after_a_reboot(run_policy={"backoffLimit": 1})
    world.report("master-0", kubelet.rebooted, 1).settle().restart_operator().settle()
    assert failures_of(world) == [("NodeLost", False), ("InitContainerFailed", True)]
    assert (world.counts, world.reason) == ((2, 1), "InitContainerFailed")
    world.report("master-0", kubelet.rebooted, 1, init_restarts=2).settle()
    assert (world.state, world.reason) == ("Failed", "BackoffLimitExceeded")


def test_the_init_container_that_fails_now_is_blamed_not_one_that_failed_before():
    def second_fails(pod, now):
        status = kubelet.init_failed(pod, 3, now=now)
        first, second = status["initContainerStatuses"]
        second["state"] = first["state"]
        first |= {"restartCount": 1, "state": {"terminated": {"exitCode": 0}}}
        return status

    world = World(job(workers=0, initContainers=[FETCH, {"name": "unpack", "image": "tar"}]))
    world.report("master-0", kubelet.init_failed, 22).settle().report("master-0", second_fails).settle()
    assert world.counts == (2, 2)
    assert "init container unpack, with exit code 3" in world.message


def test_a_run_that_a_reboot_called_for_is_not_counted_with_the_failure_after_it():
    def second_run_fails(pod, now):
        status = kubelet.init_failed(pod, now=now)
        status["initContainerStatuses"][0]["restartCount"] = 1
        return status

    world = World(job(workers=0, initContainers=[FETCH], run_policy={"backoffLimit": 1}))
    assert world.report("master-0", second_run_fails).settle().counts == (1, 1)
