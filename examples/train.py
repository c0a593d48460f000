"""DistributedDataParallel training on generated data, which can be stopped and resumed at any step.

Each batch is a function of the step, so a resumed run ends with the very same weights as an
undisturbed one of the same size. It runs under plain `python` and under `torchrun`: both take the
rank and the rendezvous address from the environment.
"""

import argparse
import hashlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32
BATCH_PER_RANK = 64


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint", type=Path, help="a file that outlives rank 0's pod")
    parser.add_argument("--checkpoint-every", type=int, default=20, metavar="STEPS")
    parser.add_argument("--pause", type=float, default=0, help="seconds to idle per step, for time to watch")
    parser.add_argument("--crash-at", type=int, metavar="STEP", help="have the last rank fail there, once")
    return parser.parse_args()


def say(text: str) -> None:
    print(f"rank {dist.get_rank()}/{dist.get_world_size()}: {text}\n", end="", flush=True)


def loss_at(step: int, model: nn.Module) -> torch.Tensor:
    """This rank's loss on its share of the step's batch. The task is to learn a fixed function."""
    teacher = torch.randn(FEATURES, 1, generator=torch.Generator().manual_seed(0)) / FEATURES**0.5
    generator = torch.Generator().manual_seed(step + 1)
    batch = torch.randn(dist.get_world_size(), BATCH_PER_RANK, FEATURES, generator=generator)
    inputs = batch[dist.get_rank()]
    return nn.functional.mse_loss(model(inputs), torch.tanh(inputs @ teacher))


def save(path: Path | None, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    if path is None or dist.get_rank() != 0:
        return
    # Renamed into place, so that a kill in the middle leaves the previous checkpoint whole.
    partial = path.with_suffix(".partial")
    torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, partial)
    os.replace(partial, path)


def resume(path: Path | None, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the last step done. Rank 0 reads for all, so that all agree on it."""
    found = [torch.load(path) if dist.get_rank() == 0 and path and path.exists() else None]
    dist.broadcast_object_list(found)
    if found[0] is None:
        return 0
    model.load_state_dict(found[0]["model"])
    optimizer.load_state_dict(found[0]["optimizer"])
    say(f"resumed after step {found[0]['step']}")
    return int(found[0]["step"])


def fingerprint(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
    return hashlib.sha256(repr(weights).encode()).hexdigest()[:16]


def main() -> int:
    arguments = parse_arguments()
    dist.init_process_group("gloo")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    # DDP rearranges its buckets after the first backward pass, which changes how sums are rounded.
    # Spend that pass here, so that a step gives the same bits wherever a run began.
    loss_at(0, model).backward()
    say("first all-reduce done")
    done = resume(arguments.checkpoint, model, optimizer)

    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    for step in range(done + 1, arguments.steps + 1):
        is_first_attempt = os.environ.get("PYTORCHJOB_ATTEMPT", "0") == "0"
        if step == arguments.crash_at and is_first_attempt and dist.get_rank() == dist.get_world_size() - 1:
            raise OSError(f"Cannot read the batch of step {step}")
        optimizer.zero_grad()
        loss = loss_at(step, model)
        loss.backward()
        optimizer.step()
        # SIGTERM may reach one rank only. Sharing it lets all of them stop at the same step.
        totals = torch.tensor([loss.item(), float(terminated.is_set())])
        dist.all_reduce(totals)
        stopping = bool(totals[1])
        if stopping or step % arguments.checkpoint_every == 0:
            save(arguments.checkpoint, step, model, optimizer)
        if step == 1 or step % arguments.checkpoint_every == 0:
            say(f"step {step} loss {totals[0] / dist.get_world_size():.4f}")
        if stopping:
            dist.barrier()
            say(f"stopped by SIGTERM after step {step}")
            return 128 + signal.SIGTERM  # not 0, which would mean that the job has succeeded
        time.sleep(arguments.pause)

    say(f"final weights {fingerprint(model)}")
    dist.barrier()
    dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
