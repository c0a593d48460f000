"""Jobs that run workloads/troubles.py, and what should be said of them."""

from typing import NamedTuple

from e2e.support import manifests
from e2e.support.cluster import wait_for
from e2e.support.jobs import WORKLOADS
from e2e.support.manifests import TORCH, training_pod

REPORT_SECONDS = 15
HEALTHY = ("uneven", "slow-start", "save", "accumulation", "two-optimizers", "fsdp")


class Trouble(NamedTuple):
    kind: str
    rank: int = 0
    place: str = "step"
    # Under torchrun each of the two pods has two processes.
    launcher: str = "python"

    @property
    def pod(self):
        return ("master-0", "worker-0")[self.rank // (2 if self.launcher == "torchrun" else 1)]

    def submit(self, namespace, name="job", *, options=None, env=None, image=TORCH, node=None, **fields):
        spec = training_pod(
            self.launcher, "/code/troubles.py", self.kind, str(self.rank), self.place, image=image
        )
        spec["containers"][0]["env"] = [
            {"name": key, "value": str(value)} for key, value in (env or {}).items()
        ]
        spec["terminationGracePeriodSeconds"] = 2
        spec |= {"affinity": manifests.on_nodes(node)} if node else {}
        fields |= {"nprocPerNode": "2"} if self.launcher == "torchrun" else {}
        options = {"hang-report-seconds": REPORT_SECONDS} | (options or {})
        return namespace.submit(manifests.job(spec, spec, name=name, options=options, **fields))


def line_of(mark):
    lines = (WORKLOADS / "troubles.py").read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"  # {mark}"))
    return f"troubles.py:{number} "


def wait_for_diagnosis(job, reason, words=""):
    """On a busy machine, a slow start is reported too. `words` tell the awaited diagnosis from that."""

    def shown():
        diagnosis = job.status()["diagnosis"]
        assert diagnosis["reason"] == reason, diagnosis
        assert words in diagnosis["message"]
        return diagnosis

    return wait_for(shown, f"job {job.name} to be {reason}")
