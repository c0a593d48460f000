"""Hangs, stragglers and progress, with real torch. `make bench-kind` has the long sweeps."""

import json
import re

from e2e.support.cluster import wait_for
from e2e.support.manifests import DEBIAN_TORCH
from e2e.support.troubles import Trouble, line_of, wait_for_diagnosis


def test_a_hang_that_holds_the_gil_is_named_and_stays_the_root_when_the_collective_times_out(namespace):
    namespace.prepare_training()
    trouble = Trouble("gil", 3, "forward", "torchrun")
    job = trouble.submit(namespace, env={"TIMEOUT": 75}, runPolicy={"backoffLimit": 0})
    hung = wait_for_diagnosis(job, "Hung", "in all_reduce")
    assert (hung["pod"], hung["node"], hung["rank"]) == ("job-worker-0", job.nodes()["worker-0"], 3)
    assert re.match(r"Ranks 0-2 have waited over 15s in all_reduce #\d+ for rank 3 ", hung["message"])
    odd, common = json.loads(namespace.plugin("stacks", "job", "--output", "json"))["stacks"]
    assert (odd["ranks"], common["ranks"], common["waitsIn"]) == ("3", "0-2", "all_reduce")
    assert line_of("gil") in odd["place"]
    status = job.status()
    assert (status["restarts"], status["progress"]["step"], job.row()["STEP"]) == (0, 9, "9")
    failure = job.wait_until("Failed")["failures"][0]
    assert (failure["reason"], failure["pod"], failure["rank"]) == ("Hung", "job-worker-0", 3)
    assert line_of("gil") in failure["message"]


def test_ranks_in_different_collectives_are_told_apart(namespace):
    namespace.prepare_training()
    message = wait_for_diagnosis(Trouble("mismatch", 1).submit(namespace), "CollectiveMismatch")["message"]
    assert re.search(rf"rank 1 called broadcast #\d+ on \[1\] at \S*{line_of('mismatch')}", message)
    assert re.search(rf"rank 0 called all_reduce #\d+ on \[1\] at \S*{line_of('all_reduce')}", message)


def test_a_rendezvous_names_who_has_not_arrived(namespace):
    namespace.prepare_training()
    diagnosis = wait_for_diagnosis(Trouble("late", 1).submit(namespace), "RendezvousStuck", "expects")
    assert diagnosis["pod"] == "job-worker-0"
    assert "Pod job-master-0 expects 2 ranks at job-master-0:23456." in diagnosis["message"]


def test_reported_progress_shows_and_a_loss_of_nan_gives_a_warning(namespace):
    namespace.prepare_training()
    job = Trouble("nan").submit(namespace)
    assert "loss = nan" in wait_for_diagnosis(job, "LossNotFinite")["message"]
    wait_for(lambda: job.status()["progress"]["etaSeconds"])
    assert re.search(
        r"\] \d+%   step \d+   .*step.*   ends .*\ngoodput \d+%: starting",
        namespace.plugin("status", "job"),
        re.DOTALL,
    )


def test_a_silent_healthy_job_outlives_the_stall_timeout_and_its_steps_are_counted_once(namespace):
    namespace.prepare_training()
    job = Trouble("two-optimizers").submit(
        namespace, env={"STEPS": 250}, options={"stall-timeout-seconds": 35, "hang-report-seconds": 120}
    )
    status = job.wait_until("Succeeded")
    assert (status["restarts"], status["progress"]["step"]) == (0, 250)
    assert status["goodput"]["seconds"]["training"] >= 49
    # A start that outlasts the time-out, with no line and no step yet, is rightly said to be unknown.
    assert {event["reason"] for event in job.events() if event["type"] == "Warning"} <= {"StallUnknown"}


def test_without_flight_recorder_the_job_trains_and_a_hang_is_told_from_the_stacks(namespace):
    namespace.prepare_training()
    hung = wait_for_diagnosis(
        Trouble("sleep", 1).submit(namespace, image=DEBIAN_TORCH), "Hung", "in all_reduce"
    )
    assert hung["message"].startswith("Rank 0 has waited over 15s in all_reduce for rank 1 ")
    assert line_of("sleep") in hung["message"]
