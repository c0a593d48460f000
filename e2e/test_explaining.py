"""Hangs, stragglers and progress, with real torch. `make bench-kind` has the long sweeps."""

import json
import re

from e2e.support.cluster import wait_for
from e2e.support.jobs import Job
from e2e.support.manifests import DEBIAN_TORCH, TORCH
from e2e.support.troubles import Trouble, line_of, wait_for_diagnosis
from tests.support.processes import ROOT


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


def test_without_flight_recorder_the_job_trains_and_a_hang_is_told_from_the_stacks(namespace, cluster):
    namespace.prepare_training()
    # One node, so that the image is pulled once.
    job = Trouble("sleep", 1).submit(namespace, image=DEBIAN_TORCH, node=cluster.nodes()[0])
    hung = wait_for_diagnosis(job, "Hung", "in all_reduce")
    assert hung["message"].startswith("Rank 0 has waited over 15s in all_reduce for rank 1 ")
    assert line_of("sleep") in hung["message"]


def test_a_slow_job_is_profiled_and_keeps_its_breakdown(namespace, tmp_path):
    flags = ["--detach", "--name", "slow", "--image", TORCH, "--nodes", "2"]
    namespace.plugin("run", *flags, "slow_input.py", "--seconds=45", cwd=ROOT / "examples")
    job = Job(namespace, "slow")
    wait_for(lambda: job.status().get("timeBreakdown"))
    profile = json.loads(namespace.plugin("profile", "slow", "-o", "json", "--flame", tmp_path / "slow.svg"))
    assert {each["pod"] for each in profile["ranks"]} == {"slow-master-0", "slow-worker-0"}
    assert "in __getitem__" in profile["timeBreakdown"]["lines"]["data"]
    assert "in __getitem__" in (tmp_path / "slow.svg").read_text()
    assert job.wait_until("Succeeded")["timeBreakdown"]["seconds"] >= 40
    assert re.search(r"\d+%  data +\S*slow_input.py:\d+ in __getitem__", namespace.plugin("status", "slow"))
