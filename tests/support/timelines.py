"""A pod's real PodTime, fed with the timelines that its processes would write."""

import pickle
from random import Random

from pytorchjob_operator.agent.monitor import pod_time
from pytorchjob_operator.agent.monitor.cpus import Cpus
from pytorchjob_operator.agent.monitor.gpus import Gpus

TORCH, LIBRARY, GENERATOR = "/env/site-packages/torch/", "/env/lib/python3.11", 0x20


def stack(*frames):
    """Each is FILE:LINE:FUNCTION, with a star for a generator."""
    parts = (frame.replace("torch/", TORCH, 1).split(":") for frame in frames)
    return tuple((file, int(n), name.rstrip("*"), GENERATOR * name.endswith("*")) for file, n, name in parts)


FORWARD = stack("train.py:42:main", "torch/nn/modules/module.py:1:_call_impl")
LOADER = stack("train.py:41:main", "torch/utils/data/dataloader.py:1:__next__")
FETCH = stack("torch/utils/data/_utils/fetch.py:1:fetch", "dataset.py:77:decode")
SAVE = stack("train.py:50:main", "torch/serialization.py:1:save")
SYNC = stack("train.py:44:main", "torch/cuda/__init__.py:1:synchronize")
LOGGING = stack("train.py:45:main")


class TimedPod:
    def __init__(self, folder, patch, *, gpus=0, uses_gpu=None, with_text=True):
        self.now, self.steps, self._folder, self._random = 1000.0, {}, folder, Random(0)
        self._uses_gpu, self.gpus = bool(gpus) if uses_gpu is None else uses_gpu, Gpus(0)
        self.gpus.count, self.gpus._worked_at = gpus, [0.0] * gpus
        patch.setattr(pod_time, "time", self)
        patch.setattr(pod_time.processes, "read_process", bool)
        self.time = pod_time.PodTime(str(folder), Cpus(str(folder)), self.gpus, with_text=with_text)

    def monotonic(self):
        return self.now

    def train(self, seconds, *ranks, loads=None, workers=(), is_stepping=True, cpus=0.1):
        """Each rank, and each worker, is the weights of its stacks."""
        for _ in range(seconds // 2):
            self.now += 2
            for number, weights in enumerate((*ranks, *workers)):
                self._write(
                    number, weights, is_worker=number >= len(ranks), is_stepping=is_stepping, cpus=cpus
                )
            if loads:
                self.gpus.note(loads, self.now)
            self.time.collect()
        return self

    def _write(self, number, weights, *, is_worker, is_stepping, cpus):
        step, at = self.steps[number] = (self.now // 1, self.now) if is_stepping else self.steps[number]
        stacks = self._random.choices(list(weights), list(weights.values()), k=16)
        batch = {
            "time": self.now,
            "rank": number,
            "is_worker": is_worker,
            "samples": [(0.125, 0, 0, False, each, step, at, False) for each in stacks],
            "cpu_seconds": 2 * cpus,
            "library": LIBRARY,
            "switch_seconds": 0.005,
            "uses_gpu": self._uses_gpu,
            "is_cpu_build": False,
        }
        (self._folder / f"{number + 1}.times").write_bytes(pickle.dumps(batch))

    @property
    def shares(self):
        return {part.name: part.share for part in self.time.figures()[0][0].parts}

    @property
    def causes(self):
        return {cause.kind: cause for cause in self.time.figures()[1]}
