"""Lightning. It resumes from its last checkpoint after a restart.

kubectl pytorchjob run --image IMAGE --nodes 2 --volume checkpoints:/checkpoints with_lightning.py
"""

import os
import time

import pytorch_lightning as lightning
import torch
from pytorch_lightning.callbacks import ModelCheckpoint

FOLDER, STEPS = "/checkpoints/lightning", 200


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def on_train_start(self) -> None:
        self.print(f"starting after step {self.global_step}")

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        time.sleep(0.1)  # Stands in for a larger model.
        return torch.nn.functional.mse_loss(self.layer(inputs), inputs.sum(1, keepdim=True))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.05)


lightning.seed_everything(0)
trainer = lightning.Trainer(
    strategy="ddp",
    # torchrun has started the processes, and says how many there are.
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    max_steps=STEPS,
    callbacks=[
        ModelCheckpoint(FOLDER, filename="latest", every_n_train_steps=20, enable_version_counter=False)
    ],
    logger=False,
    enable_progress_bar=False,
)
checkpoint = f"{FOLDER}/latest.ckpt"
loader = torch.utils.data.DataLoader(torch.randn(640, 8), batch_size=16)
trainer.fit(Regression(), loader, ckpt_path=checkpoint if os.path.exists(checkpoint) else None)
trainer.print(f"done after step {trainer.global_step}")
