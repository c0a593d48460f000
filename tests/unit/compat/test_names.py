"""Every Python name of release 1 keeps working, but for those that took its `Step`.

hack/release/names.py made the list from that release's source.
"""

import importlib
import json
import tomllib
from dataclasses import replace
from functools import reduce
from pathlib import Path

import pytest

from hack.release.names import parameters
from pytorchjob_operator.api.options import Options
from pytorchjob_operator.policy.containers import Exit
from tests.support import kubelet
from tests.support.jobs import job
from tests.support.processes import ROOT
from tests.support.recordings import recorded
from tests.support.world import World

RELEASED = json.loads(Path(__file__).with_name("release_1_names.json").read_text())


def takes_every_old_call(old, new):
    def positional(names):
        return [name.rstrip("=") for name in names if not name.startswith("*")]

    old_names = {name.strip("*=") for name in old}
    return (
        positional(new)[: len(positional(old))] == positional(old)
        and old_names <= {name.strip("*=") for name in new}
        and all(name.endswith("=") for name in new if name.strip("*=") not in old_names or f"{name}=" in old)
    )


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_module_has_its_names_and_takes_its_calls(path):
    module = importlib.import_module(f"pytorchjob_operator.{path}")
    for name, old in RELEASED[path].items():
        *outer, last = name.split(".")
        holder = reduce(getattr, outer, module)
        assert hasattr(holder, last) or last in holder.__dataclass_fields__, name
        assert old is None or takes_every_old_call(old, parameters(getattr(holder, last))), name


@pytest.mark.parametrize("new", [["b", "a"], ["a"], ["a", "b"], ["a", "b=", "c"], ["a", "*b="]])
def test_that_check_notices_a_change(new):
    assert not takes_every_old_call(["a", "b="], new)


def test_the_entry_points_stay():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"] == {
        "pytorchjob-operator": "pytorchjob_operator.runtime.main:main",
        "kubectl-pytorchjob": "pytorchjob_operator.cli.main:main",
        "kubectl_complete-pytorchjob": "pytorchjob_operator.cli.completion:main",
    }


def test_a_program_that_answers_cut_logs_in_release_1s_way_gets_the_error():
    from pytorchjob_operator.policy.evidence import Evidence, weigh
    from pytorchjob_operator.policy.last_words import read_last_words

    culprit, peer = recorded("out-of-memory", "torchrun")
    assert weigh(Exit(1), read_last_words(peer.log), Options()) is Evidence.ECHO

    world = World(job(workers=0, policy="Never")).start()
    world.answer_requests = lambda: False
    (cut,) = world.report("master-0", kubelet.exited, 1, culprit.tail).settle().plan.cut_logs
    world.facts["longer_logs"] = {cut.tail: replace(read_last_words(culprit.log), is_cut=False)}
    assert (world.settle().state, "CUDA out of memory" in world.message) == ("Failed", True)
