"""A training with planted bottlenecks, which times its own parts. PLAN is JSON, in seconds.

Most of its compute is a sleep in the model, so that several such jobs can share two cores.
"""

import json
import os
import queue
import random
import threading
import time
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

PLAN, RANK = json.loads(os.environ["PLAN"]), int(os.environ["RANK"])
FOLDER = Path(os.environ["FOLDER"])
BATCH = PLAN.get("batch", 1)


class Clock:
    """From the end of the first step."""

    def __init__(self):
        self.seconds, self._at, self._told_at = Counter(), None, 0

    def end(self, part):
        now = time.perf_counter()
        if self._at:
            self.seconds[part] += now - self._at
            self._at = now

    def end_step(self):
        self.end("compute")
        self._at = self._at or time.perf_counter()
        if self._at - self._told_at > 2:
            self._told_at = self._at
            (FOLDER / f"next-{RANK}").write_text(json.dumps(self.seconds))
            (FOLDER / f"next-{RANK}").replace(FOLDER / f"truth-{RANK}.json")


CLOCK = Clock()


def vary(seconds):
    return seconds * random.uniform(0.8, 1.2)


def in_pieces(seconds):
    """Python that releases the GIL every millisecond, for less time than a waiting thread needs to wake."""
    for _ in range(round(vary(seconds) * 1000)):
        until = time.perf_counter() + 0.001
        while time.perf_counter() < until: pass  # fmt: skip  # noqa: E701  # piece
        torch.ones(4)  # between-pieces


class Samples(Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 10**6

    def __getitem__(self, _):
        if "framework" in PLAN:
            CLOCK.end("other")
        if self.seconds:
            time.sleep(vary(self.seconds) / BATCH)  # read
        until = time.perf_counter() + PLAN.get("tokenize", 0) / BATCH
        while time.perf_counter() < until: pass  # fmt: skip  # noqa: E701  # tokenize
        if "framework" in PLAN:
            CLOCK.end("data")
        return torch.ones(4)  # next-call


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.square = torch.nn.Linear(4, 1), torch.ones(384, 384)
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(PLAN.get("layers", 0))))

    def forward(self, inputs):
        time.sleep(vary(PLAN["compute"]) * (PLAN.get("slow", 1) if RANK == 5 else 1))
        for _ in range(PLAN.get("products", 0)):
            self.square @ self.square
        return self.layer(self.layers(inputs)).sum()


def generated():
    while True:
        time.sleep(vary(PLAN["data"]))  # generator
        yield torch.ones(1, 4)


def tokenized():
    while True:
        in_pieces(PLAN["data"])
        yield torch.ones(1, 4)


def get_batch():
    sum(range(PLAN.get("native", 0)))  # native
    if "data" in PLAN:
        time.sleep(vary(PLAN["data"]))  # function
    return torch.ones(1, 4)


def queued():
    batches = queue.Queue(2)
    threading.Thread(target=lambda: [*map(batches.put, generated())], daemon=True).start()
    return iter(batches.get, None)


def batches():
    if kind := PLAN.get("loader"):
        loaders = {"generator": generated, "tokenizer": tokenized, "queue": queued}
        return loaders[kind]() if kind in loaders else iter(get_batch, None)
    return DataLoader(Samples(PLAN.get("data", 0)), BATCH, num_workers=PLAN.get("workers", 0))


class SlowFile:
    """As on a busy volume."""

    def __init__(self):
        self.is_first = True

    def write(self, data):
        time.sleep(PLAN["save"] * self.is_first)  # write
        self.is_first = False
        return len(data)

    def flush(self):
        pass


def checkpoint(model):
    if PLAN.get("format") == "safetensors":
        from safetensors.torch import save_file

        save_file({"weights": torch.empty(25_000_000)}, FOLDER / "model.safetensors")  # safetensors
    else:
        torch.save(model.state_dict(), SlowFile())


def evaluate(model):
    until = time.monotonic() + PLAN["evaluation"]
    for batch in DataLoader(Samples(0.3)):
        model(batch)
        if time.monotonic() > until:
            return


def scaled(loss, name):
    return loss * len(name)


def main():
    torch.set_num_threads(1)
    model, is_shared = Model(), int(os.environ["WORLD_SIZE"]) > 1
    optimizer, step = torch.optim.Adam(model.parameters()), 0
    if is_shared:
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    if "compiles" in PLAN:
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
        compiled = torch.compile(scaled, backend="aot_eager")
    time.sleep(PLAN.get("start", 0))
    for batch in batches():  # loop
        CLOCK.end("data")
        loss, step = model(batch), step + 1
        CLOCK.end("compute")
        if "compiles" in PLAN:
            loss = compiled(loss, str(min(step, PLAN["compiles"])))  # compiled
            CLOCK.end("compiling")
        loss.backward()  # backward
        CLOCK.end("communication" if is_shared else "compute")
        if step % PLAN.get("accumulate", 1) == 0:
            optimizer.step()
        CLOCK.end_step()
        if step % PLAN.get("save_every", 10**9) == 0 and RANK == 0:
            checkpoint(model)
            CLOCK.end("saving")
        if step == PLAN.get("evaluate_at"):
            evaluate(model)
        if step == PLAN.get("steps"):
            return
        if "metric" in PLAN:
            time.sleep(vary(PLAN["metric"]))  # metric
        in_pieces(PLAN.get("pieces", 0))
        until = time.perf_counter() + vary(PLAN.get("python", 0))
        while time.perf_counter() < until: pass  # fmt: skip  # noqa: E701  # python
        CLOCK.end("other")


class TimedAdam(torch.optim.Adam):
    def step(self, closure=None):
        loss = super().step(closure)
        CLOCK.end_step()
        return loss


def with_lightning():
    import pytorch_lightning as lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch, _):
            return self.model(batch)

        def configure_optimizers(self):
            return TimedAdam(self.parameters())

    lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit(Module(), batches())


def with_transformers():
    from transformers import Trainer, TrainingArguments

    class WithLoss(Model):
        def forward(self, inputs):
            return {"loss": super().forward(inputs)}

    model = WithLoss()
    Trainer(
        model,
        TrainingArguments(str(FOLDER), per_device_train_batch_size=1, use_cpu=True, save_strategy="no"),
        lambda rows: {"inputs": torch.stack(rows)},
        Samples(PLAN["data"]),
        optimizers=(TimedAdam(model.parameters()), None),
    ).train()


def with_accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), Model()
    model, optimizer, loader = accelerator.prepare(model, TimedAdam(model.parameters()), batches())
    for batch in loader:
        accelerator.backward(model(batch))
        optimizer.step()


if __name__ == "__main__":
    globals()[f"with_{PLAN['framework']}" if "framework" in PLAN else "main"]()
