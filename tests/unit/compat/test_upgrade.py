"""Today's policy on jobs and pods as release 1 stored them. hack/release/record.py recorded them."""

import json
from pathlib import Path

import pytest

from pytorchjob_operator.policy.plan import Kind
from tests.support import kubelet
from tests.support.store import JOB_UID
from tests.support.world import World

TEXT = Path(__file__).with_name("release_1_jobs.json").read_text()
STORED = json.loads(TEXT)
KEPT = ("restarts", "countedRestarts", "failures", "startTime", "completionTime", "conditions")


def before_the_first_pass(state):
    uid = STORED[state]["objects"][0]["metadata"]["uid"]
    stored_job, *children = json.loads(TEXT.replace(uid, JOB_UID))[state]["objects"]
    world = World(stored_job, run=False)
    world.now = STORED[state]["time"]
    for obj in (stored_job, *children):
        world.put(obj)
    return world.restart_operator()


def upgraded(state):
    return before_the_first_pass(state).settle()


@pytest.mark.parametrize("state", STORED)
def test_the_upgrade_touches_no_pod_or_service_and_loses_no_count(state):
    world = before_the_first_pass(state)
    pods, services, status = world.pods, world.all(Kind.SERVICE), world.status
    world.settle()
    assert (world.pods, world.all(Kind.SERVICE)) == (pods, services)
    assert [world.status.get(key) for key in KEPT] == [status.get(key) for key in KEPT]
    assert (
        world.status["attempt"].items()
        >= {k: v for k, v in status["attempt"].items() if k != "retired"}.items()
    )


def test_a_waiting_job_starts():
    world = upgraded("waiting").report("master-0", kubelet.running).settle()
    assert "pytorchjob-operator/rank0-address" in world.pods["worker-0"]["metadata"]["annotations"]
    assert world.start().state == "Running"


@pytest.mark.parametrize("state", ["running", "running with an edit deferred"])
def test_a_running_jobs_next_loss_restarts_its_group_at_the_right_cost(state):
    crashed = upgraded(state).report("worker-0", kubelet.exited, 1, "KeyError: 'lr'").settle().wait(3)
    assert (crashed.counts, crashed.root, crashed.terminating) == (
        (2, 2),
        ("worker-0", "Crashed"),
        {"master-0"},
    )
    assert "backing off" in crashed.message
    evicted = upgraded(state).delete_pod("worker-0").settle()
    assert (evicted.counts, evicted.terminating) == ((2, 1), {"master-0", "worker-0"})


def test_crashes_that_were_counted_are_not_counted_again():
    world = upgraded("restarted in place").report("master-0", kubelet.running, 3).settle()
    assert world.counts == (3, 3)
    assert world.report("master-0", kubelet.crash_looping, 3).settle().reason == "BackoffLimitExceeded"


def test_an_elastic_worker_comes_back_when_its_back_off_ends():
    world = upgraded("replacing an elastic worker")
    assert (len(world.wait(5).pods), len(world.wait(5).pods)) == (2, 3)
    assert (world.start().reason, world.counts) == (None, (2, 0))


def test_a_restart_that_was_under_way_ends_and_the_limit_still_holds():
    world = upgraded("between attempts").confirm_stopped().wait(10).start()
    assert (world.state, world.status["attempt"]["number"], world.counts) == ("Running", 2, (2, 2))
    for _ in range(2):
        world.report("worker-0", kubelet.exited, 137).settle().wait(3).confirm_stopped().wait(20).start()
    assert (world.reason, world.counts) == ("BackoffLimitExceeded", (3, 3))


def test_a_suspended_job_resumes_with_its_counts():
    world = upgraded("suspended").edit({"spec": {"runPolicy": {"suspend": False}}}).settle().start()
    assert (world.state, world.counts) == ("Running", (1, 1))


@pytest.mark.parametrize("state", ["succeeded", "failed"])
def test_a_finished_job_is_not_written_to(state):
    world = before_the_first_pass(state)
    stored = world.job
    assert world.settle().wait(3600).job is stored
