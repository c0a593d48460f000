"""After one all-reduce, rank 1 hangs or exits 0, and leaves the others in the next."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
# A group of its own, so that the short time-out does not cover the other ranks' start.
impatient = dist.new_group(timeout=timedelta(seconds=20))
dist.all_reduce(torch.ones(1), group=impatient)
if dist.get_rank() == 1:
    print("rank 1 goes its own way", flush=True)
    if sys.argv[1] == "hang":
        time.sleep(3600)
    os._exit(0)
dist.all_reduce(torch.ones(1), group=impatient)
