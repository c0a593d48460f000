"""Real NCCL trainings of two pods that failed on a real GPU, as hack/gpu/record.py wrote them down."""

import json
from dataclasses import dataclass
from pathlib import Path

_RUNS = json.loads(Path(__file__).with_name("gpu_failures.json").read_text())["runs"]


@dataclass(frozen=True)
class Ending:
    seconds: int
    code: int
    log: str

    @property
    def tail(self):
        """What a kubelet reports under FallbackToLogsOnError: the last 80 lines, cut to 2,048 bytes."""
        return "".join(self.log.splitlines(keepends=True)[-80:]).encode()[-2048:].decode(errors="replace")


def recorded(fault, launcher):
    """How the pod with the fault ended, and how its peer did. None for one that did not end."""
    [run] = [run for run in _RUNS if (run["fault"], run["launcher"]) == (fault, launcher)]
    return endings_of(run)


def endings_of(run):
    pods = run["culprit"], run["peer"]
    return [pod and Ending(pod["seconds"], pod["exitCode"], "\n".join([*pod["log"], ""])) for pod in pods]
