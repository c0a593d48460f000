"""Field case 72: silence in the logs is a stall only where the logs would have shown the training."""

import pytest

from pytorchjob_operator.policy.observed import LogReading
from tests.support import kubelet
from tests.support.jobs import job
from tests.support.world import World

BAR = "Loading data\n\r  1%|          | 10/1000 [00:10<16:30]\r  6%|6         | 60/1000 [01:00<15:40]"


def quiet_job():
    return World(job(workers=0, options={"stall-timeout-seconds": 60})).start()


def read_after_a_minute(world, lines, **more):
    assert world.wait(60).plan.read_logs
    world.facts["log_reading"] = LogReading(world.status["attempt"]["number"], world.now, lines, True, **more)
    return world.settle()


@pytest.mark.parametrize(("has_lines", "words"), [(False, "no rank has written"), (True, "progress bar")])
def test_an_empty_log_or_a_progress_bar_is_no_stall_and_is_warned_of_once(has_lines, words):
    world = quiet_job()
    lines = {"train-master-0": world.now} if has_lines else {}
    for _ in range(5):
        assert read_after_a_minute(world, lines, shows_progress_bar=has_lines).counts == (0, 0)
    assert [words in event.message for event in world.events if event.reason == "StallUnknown"] == [True]


@pytest.mark.parametrize(("tail", "is_checked_again"), [(BAR, False), ("Loading data\n", True)])
def test_a_bar_that_shows_only_when_the_container_ends_turns_the_check_off(tail, is_checked_again):
    world = quiet_job()
    assert read_after_a_minute(world, {"train-master-0": world.now}).root[1] == "Stalled"
    world.report("master-0", kubelet.exited, 143, tail).delete_pod("master-0", 0).settle()
    assert bool(world.start().wait(60).plan.read_logs) == is_checked_again
