"""Rank 3 fails 40 frames deep, and the others then lose it."""

import torch.distributed as dist


def descend(depth):
    return descend(depth - 1) if depth else {}["learning_rate"]


dist.init_process_group("gloo")
dist.barrier()
print(f"rank {dist.get_rank()} has begun", flush=True)
if dist.get_rank() == 3:
    descend(40)
dist.barrier()
