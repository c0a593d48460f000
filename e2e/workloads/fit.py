"""Lightning on two nodes, started by plain python. It takes each node's rank from NODE_RANK."""

import pytorch_lightning as lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, devices=1, max_steps=4, **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 4)))
print(f"rank {trainer.global_rank} of {trainer.world_size} is done")
