"""Steps a second of a small model that keeps a core busy: the worst case for a probe that shares its GIL."""

import time

import torch
import torch.distributed as dist

WARM_UP_SECONDS, SECONDS = 3, 8

dist.init_process_group("gloo")
torch.set_num_threads(1)
layers = [torch.nn.Linear(256, 256) for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, batch = torch.optim.SGD(model.parameters(), lr=0), torch.randn(128, 256)
for seconds in (WARM_UP_SECONDS, SECONDS):
    began, steps = time.perf_counter(), 0
    while (took := time.perf_counter() - began) < seconds:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        steps += 1
print(f"rate {steps / took}")
dist.destroy_process_group()
