"""A training loop with accelerate. It resumes from its last checkpoint after a restart.

kubectl pytorchjob run --image IMAGE --nodes 2 --volume checkpoints:/checkpoints with_accelerate.py
"""

import time
from pathlib import Path

import torch
from accelerate import Accelerator

FOLDER, STEPS = Path("/checkpoints/accelerate"), 200

accelerator = Accelerator(cpu=not torch.cuda.is_available())
model = torch.nn.Linear(8, 1)
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.05))

done = max((int(mark.parent.name) for mark in FOLDER.glob("*/complete")), default=0)
if done:
    accelerator.load_state(str(FOLDER / str(done)))
accelerator.print(f"starting after step {done}")

for step in range(done + 1, STEPS + 1):
    inputs = torch.randn(16, 8, device=accelerator.device)
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)))
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(0.1)  # Stands in for a larger model.
    if step % 20 == 0:
        accelerator.save_state(str(FOLDER / str(step)))
        # A checkpoint counts only once every rank has written its part.
        accelerator.wait_for_everyone()
        (FOLDER / str(step) / "complete").touch()

accelerator.print(f"done after step {STEPS}")
accelerator.end_training()
