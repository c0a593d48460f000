"""`make e2e-frameworks`: each example, with the real library, through one killed rank."""

import re

import pytest

from e2e.support.cluster import wait_for
from e2e.support.jobs import Job
from tests.support.processes import ROOT

KILL_THE_RANK = "kill -KILL $(grep -l LOCAL_RANK= /proc/[0-9]*/environ | cut -d/ -f3)"


@pytest.mark.parametrize("framework", ["lightning", "accelerate", "transformers", "fsdp"])
def test_it_resumes_after_a_killed_rank(namespace, framework):
    namespace.cluster.add_checkpoint_volume(namespace.name)
    flags = [
        "--detach",
        "--name=job",
        "--image=e2e/frameworks:1",
        "--nodes=2",
        "--volume=checkpoints:/checkpoints",
    ]
    namespace.plugin("run", *flags, f"with_{framework}.py", cwd=ROOT / "examples/frameworks")
    job = Job(namespace, "job")
    job.wait_for_line("master-0", "starting after step 0")
    saved = ROOT / ".cluster/shared" / namespace.name / framework
    wait_for(lambda: any(any(saved.glob(mark)) for mark in ("*.ckpt", "*/complete", "*/.metadata")))
    uids = job.uids()
    job.execute("worker-0", KILL_THE_RANK)

    status = job.wait_until("Succeeded")
    (failure,) = status["failures"]
    assert (failure["pod"], failure["rank"], status["restarts"], job.uids()) == ("job-worker-0", 1, 1, uids)
    assert re.search(r"starting after step [1-9]\d*0\n.*done after step 200", job.log("master-0"), re.DOTALL)
    assert status["progress"]["step"] == 200
    if framework == "transformers":
        assert (status["progress"]["percent"], "loss" in status["progress"]["metrics"]) == (100, True)
