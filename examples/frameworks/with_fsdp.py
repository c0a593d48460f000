"""FSDP, with each rank saving its own shard. It resumes from its last checkpoint after a restart.

kubectl pytorchjob run --image IMAGE --nodes 2 --volume checkpoints:/checkpoints with_fsdp.py
"""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

FOLDER, STEPS = Path("/checkpoints/fsdp"), 200

device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if device == "cuda" else "gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2))
fully_shard(model, mesh=init_device_mesh(device, (dist.get_world_size(),)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def state() -> dict[str, object]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


# The metadata is written last, so a checkpoint that has it is whole.
done = max((int(mark.parent.name) for mark in FOLDER.glob("*/.metadata")), default=0)
if done:
    checkpoints.load(saved := state(), checkpoint_id=FOLDER / str(done))
    set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
print(f"starting after step {done}")

torch.manual_seed(dist.get_rank() + done)
for step in range(done + 1, STEPS + 1):
    inputs = torch.randn(16, 8, device=device)
    torch.nn.functional.mse_loss(model(inputs), inputs[:, :2]).backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(0.1)  # Stands in for a larger model.
    if step % 20 == 0:
        checkpoints.save(state(), checkpoint_id=FOLDER / str(step))

print(f"done after step {STEPS}")
dist.destroy_process_group()
