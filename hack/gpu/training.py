"""One rank of a small training for check_agent.py. Usage: training.py KIND STEPS

Rank 1 is the odd one. A comment marks the line at which each kind of hang stands.
"""

import ctypes
import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

KIND, STEPS = sys.argv[1], int(sys.argv[2])
RANK, DEVICE = int(os.environ["RANK"]), os.environ.get("DEVICE", "cuda")
TROUBLED_STEP = 10
# Longer than the agent lets a rank wait before it reads all of Flight Recorder.
CAPTURE_SECONDS = 8


def go_wrong():
    if KIND == "sleep":
        time.sleep(10**6)  # sleep
    elif KIND == "gil":
        ctypes.PyDLL(None).sleep(10**6)  # gil
    elif KIND == "mismatch":
        dist.broadcast(torch.ones(2**20), 0)
    elif KIND == "out-of-memory":
        torch.empty(2**40)  # out-of-memory
    elif KIND == "bad-index":
        nn.Embedding(4, 4)(torch.tensor([9])).sum().item()


def capture_a_graph():
    """A query of any CUDA event, from any thread, would spoil the capture."""
    total, shared, graph = torch.ones(1).add_(1), torch.ones(1), torch.cuda.CUDAGraph()
    if KIND == "graph":
        with torch.cuda.graph(graph):
            dist.all_reduce(total)
            time.sleep(CAPTURE_SECONDS)
    else:
        time.sleep(CAPTURE_SECONDS + 2 if RANK else 0)
        pending = dist.all_reduce(shared, async_op=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            total.add_(1)
            time.sleep(0 if RANK else CAPTURE_SECONDS)
            graph.capture_end()
        pending.wait()
    graph.replay()
    print(f"result {total.item()}")


def build():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    if KIND == "fsdp":
        from torch.distributed.fsdp import fully_shard

        return fully_shard(model)
    model = nn.parallel.DistributedDataParallel(model)
    return torch.compile(model, mode="reduce-overhead") if KIND == "compile" else model


def main():
    # As different hosts, the ranks may share one GPU, and talk over sockets as pods do.
    os.environ |= {"NCCL_HOSTID": f"host-{RANK}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    torch.set_default_device(DEVICE)
    torch.set_num_threads(1)
    torch.manual_seed(RANK)
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", timeout=timedelta(seconds=600))
    model = build()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(1, STEPS + 1):
        if KIND in ("slow", "even"):
            time.sleep(0.3 if KIND == "slow" and RANK == 1 else 0.2)
        loss = model(torch.randn(4, 8)).pow(2).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == TROUBLED_STEP:
            if "graph" in KIND:
                capture_a_graph()
            elif RANK == 1:
                go_wrong()
        dist.all_reduce(torch.ones(2**20 if KIND == "mismatch" else 1))
        last_loss = loss.item()
    print(f"result {last_loss}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
