"""Trainings of two pods that failed, under every launcher. hack/crashes/record.py recorded most.

Those that need a GPU or a broken network are written, in the formats of the programs' sources.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.recordings import Ending, endings_of, recorded


@dataclass(frozen=True)
class Crash:
    name: str
    # The name of its row in the table of launchers.
    launcher: str
    command: list[str]
    # None for a pod that did not end.
    culprit: Ending | None
    peer: Ending | None
    # What the diagnosis' first line must hold. Empty if the logs hold no answer.
    words: str
    is_recorded: bool = True


_NO_LABELS = "ValueError: The batch has no labels"
_WORDS = {
    "exception": _NO_LABELS,
    "busy-sibling": _NO_LABELS,
    "before-rendezvous": _NO_LABELS,
    "killed": "SIGKILL",
    "segfault": "SIGSEGV",
    "exit": "FATAL: the loss is NaN",
    "slow-data": "DataLoader timed out after",
    "hang": "",
}


def _recorded(run):
    name = f"{run['launcher']}: {run['fault']}"
    # Lightning's first process loses the other, and ends before it has reported why.
    words = "" if name == "Lightning, two processes: killed" else _WORDS[run["fault"]]
    return Crash(name, run["launcher"].split(",")[0], run["command"], *endings_of(run), words)


_RUNS = json.loads(Path(__file__).with_name("cpu_failures.json").read_text())["runs"]
_RECORDED = {crash.name: crash for crash in map(_recorded, _RUNS)}

_OUT_OF_MEMORY = recorded("out-of-memory", "python")[0].log
_OUT_OF_MEMORY_LINE = next(line for line in _OUT_OF_MEMORY.splitlines() if "OutOfMemoryError" in line)
_NCCL_ABORT = recorded("out-of-memory", "python")[1].log
_DEEPSPEED_REPORT = (
    "[2026-12-25 09:41:45,001] [INFO] [launch.py:253:sigkill_handler] Killing subprocess 84\n"
    "[2026-12-25 09:41:45,002] [ERROR] [launch.py:259:sigkill_handler] ['/usr/bin/python3', '-u',"
    " '/code/train.py', '--local_rank=0'] exits with return code = {}\n"
)
_GLOO = "[/pytorch/third_party/gloo/gloo/transport/tcp/{}]"
_GLOO_ERRORS = {
    "no route": f"{_GLOO.format('pair.cc:799')} connect [10.244.1.7]:4021: No route to host",
    "no connection": f"Gloo connectFullMesh failed with {_GLOO.format('pair.h:311')} timed out connecting:"
    " SO_ERROR: Connection refused, remote=[10.244.1.7]:4021",
    "pair closure": "Application timeout caused pair closure",
}


def _written(name, like, **changes):
    return replace(_RECORDED[like], name=name, is_recorded=False, **changes)


def _with_error(ending, old, new):
    """Puts another error in place of the lines that hold `old`."""
    lines = [new if old in line else line for line in ending.log.split("\n")]
    return replace(ending, log="\n".join(lines))


def _written_crashes():
    busy = "torchrun, two processes: busy-sibling"
    yield _written(
        "torchrun, two processes: out of GPU memory, and a sibling killed",
        busy,
        culprit=_with_error(_RECORDED[busy].culprit, _NO_LABELS, _OUT_OF_MEMORY_LINE.replace("k1]", "k3]")),
        words="CUDA out of memory",
    )
    yield _written(
        "DeepSpeed: out of GPU memory, and NCCL aborts the peer",
        "DeepSpeed: exception",
        culprit=Ending(20, 1, _OUT_OF_MEMORY + _DEEPSPEED_REPORT.format(1)),
        peer=Ending(21, 250, _NCCL_ABORT + _DEEPSPEED_REPORT.format(-6)),
        words="CUDA out of memory",
    )
    slow = "python: slow-data"
    for name, error in _GLOO_ERRORS.items():
        peer = _with_error(_RECORDED[slow].peer, "RuntimeError", f"[rank0]: RuntimeError: {error}")
        yield _written(f"{slow}, and the peer has {name}", slow, peer=peer)


CRASHES = [*_RECORDED.values(), *_written_crashes()]
