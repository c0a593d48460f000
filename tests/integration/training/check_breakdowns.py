"""The breakdown against the scripts' own clocks, after two minutes each. `make bench-time` runs it."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest

from pytorchjob_operator.agent.wire.times import PARTS
from tests.support.local_job import place_of

SCRIPT = Path(__file__).with_name("timed.py")
SECONDS, MOST_POINTS = 120, 5
INPUT, SAVE = "InputBound", "SaveBound"
PIECES = "piece between-pieces"
# The plan, the part that is planted, the marks of its lines, and the reason.
PLANTED = {
    "no workers": ({"compute": 0.065, "data": 0.035, "batch": 4}, "data", "read", INPUT),
    "two workers": ({"compute": 0.06, "data": 0.2, "workers": 2}, "data", "loop", INPUT),
    "a generator": ({"compute": 0.1, "data": 0.05, "loader": "generator"}, "data", "generator", INPUT),
    "a queue": ({"compute": 0.05, "data": 0.1, "loader": "queue"}, "data", "loop", INPUT),
    "get_batch": ({"compute": 0.1, "data": 0.1, "loader": "function"}, "data", "function", INPUT),
    "steps of 10 ms": ({"compute": 0.006, "data": 0.003}, "data", "read", INPUT),
    "steps of 5 s": ({"compute": 3, "data": 2}, "data", "read", INPUT),
    "4 ms of Python first": ({"compute": 0.02, "data": 0.0005, "python": 0.004}, "data", "", None),
    "the same, and workers": ({"compute": 0.012, "workers": 1, "python": 0.003}, "data", "", None),
    "20 ms of Python first": ({"compute": 0.03, "data": 0.002, "python": 0.02}, "other", "python", None),
    # Stretches of 1 ms are seen only at the call that follows.
    "Python in the dataset": (
        {"compute": 0.05, "tokenize": 0.03, "batch": 32},
        "data",
        "tokenize next-call loop",
        INPUT,
    ),
    "a tokenizer": ({"compute": 0.05, "data": 0.03, "loader": "tokenizer"}, "data", PIECES, INPUT),
    "Python in pieces first": ({"compute": 0.05, "data": 0.003, "pieces": 0.03}, "other", PIECES, None),
    "one call that holds the GIL": (
        {"compute": 0.03, "native": 2_000_000, "loader": "function"},
        "data",
        "native",
        INPUT,
    ),
    "many small layers": ({"compute": 0.002, "data": 0.002, "layers": 200}, "data", "read", None),
    "a slow metric": ({"compute": 0.03, "products": 10, "metric": 0.03}, "other", "metric", None),
    "torch.save": ({"compute": 0.1, "save": 0.3, "save_every": 7}, "saving", "write", SAVE),
    "on rank 0 of 2": ({"compute": 0.1, "save": 2, "save_every": 40, "ranks": 2}, "saving", "write", SAVE),
    "safetensors": (
        {"compute": 0.05, "format": "safetensors", "save_every": 2},
        "saving",
        "safetensors",
        SAVE,
    ),
    "recompiling": ({"compute": 0.15, "compiles": 10**9}, "compiling", "compiled", "Recompiling"),
    "a slow rank of 8": ({"compute": 0.3, "slow": 2, "ranks": 8}, "communication", "backward", "Straggler"),
    **{
        name: ({"compute": 0.3, "data": 0.2, "framework": name}, "data", "read", INPUT)
        for name in ("lightning", "transformers", "accelerate")
    },
}
HEALTHY = {
    "plain": {"compute": 0.1},
    "steps of 10 ms": {"compute": 0.01},
    "steps of 5 s": {"compute": 5, "data": 0.2},
    "a little data": {"compute": 0.09, "data": 0.01},
    "workers that keep up": {"compute": 0.1, "data": 0.15, "workers": 2, "ranks": 2},
    "a slow start": {"compute": 0.1, "start": 20, "compiles": 8},
    "an evaluation": {"compute": 0.1, "evaluate_at": 350, "evaluation": 60},
    "one long save": {"compute": 0.1, "save": 45, "save_every": 500, "ranks": 2},
    "accumulation": {"compute": 0.05, "data": 0.004, "accumulate": 16, "ranks": 2},
    "after a restart": {"compute": 0.1, "compiles": 3, "attempt": 1},
}


def train(start, folder, plan):
    """Returns the job, and every reason that it has had."""
    job = start(
        "torchrun" if "ranks" in plan else "python",
        SCRIPT,
        pods=1,
        processes=plan.get("ranks", 1),
        tools="frameworks" if "framework" in plan else "torch",
        env={"PLAN": json.dumps(plan), "FOLDER": folder},
        options={"hang-report-seconds": 120},
        attempt=plan.get("attempt", 0),
    )
    job.wait_until(lambda _: (folder / "truth-0.json").exists())
    reasons, until = set(), time.time() + SECONDS
    job.wait_until(lambda world: reasons.add(world.reason) or time.time() > until)
    return job, reasons - {None}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bottleneck(start, tmp_path, name):
    plan, part, marks, reason = PLANTED[name]
    job, reasons = train(start, tmp_path, plan)
    said, truth = job.world.status["timeBreakdown"], Counter()
    for seconds in (json.loads(file.read_text()) for file in tmp_path.glob("truth-*")):
        truth.update({k: 100 * v / sum(seconds.values()) / plan.get("ranks", 1) for k, v in seconds.items()})
    error = max(abs(said["percent"][each] - truth[each]) for each in PARTS)
    print(f"RESULT {name}: {part} {said['percent'][part]}% for {truth[part]:.0f}%, at most {error:.1f} off")
    print(said, truth, job.world.status.get("diagnosis"))
    assert error <= MOST_POINTS
    assert not marks or any(place_of(SCRIPT, mark) in said["lines"][part] for mark in marks.split())
    assert (job.world.reason, reasons - {reason}) == (reason, set())


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_gets_no_diagnosis(start, tmp_path, name):
    job, reasons = train(start, tmp_path, HEALTHY[name])
    assert (reasons, sum(job.world.status["timeBreakdown"]["percent"].values())) == (set(), 100)
