"""The Transformers Trainer, on a tiny GPT-2. It reports its percentage and loss to the job's status unaided.

kubectl pytorchjob run --image IMAGE --nodes 2 --volume checkpoints:/checkpoints with_transformers.py
"""

import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

FOLDER, STEPS = Path("/checkpoints/transformers"), 200


class Marks(TrainerCallback):
    def on_step_end(self, *_: object, **__: object) -> None:
        time.sleep(0.1)  # Stands in for a larger model.

    def on_save(self, args: TrainingArguments, state, *_: object, **__: object) -> None:
        """A checkpoint counts only once every rank has written its part."""
        torch.distributed.barrier()
        (FOLDER / f"checkpoint-{state.global_step}" / "complete").touch()


has_gpu = torch.cuda.is_available()
arguments = TrainingArguments(
    str(FOLDER),
    max_steps=STEPS,
    save_steps=20,
    logging_steps=20,
    use_cpu=not has_gpu,
    ddp_backend="nccl" if has_gpu else "gloo",
    disable_tqdm=True,
)
config = GPT2Config(
    vocab_size=32, n_positions=16, n_embd=16, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
texts = [{"input_ids": ids, "labels": ids} for ids in (torch.arange(n, n + 16) % 32 for n in range(512))]
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=texts, callbacks=[Marks()])

done = max((int(mark.parent.name.split("-")[1]) for mark in FOLDER.glob("*/complete")), default=0)
print(f"starting after step {done}")
trainer.train(resume_from_checkpoint=str(FOLDER / f"checkpoint-{done}") if done else None)
print(f"done after step {trainer.state.global_step}")
