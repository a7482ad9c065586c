"""Trains a tiny GPT-2 with Hugging Face's Trainer. The first argument overrides its arguments."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
from transformers import (
    EarlyStoppingCallback,
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

options = json.loads(sys.argv[1]) if sys.argv[1:] else {}
stages, patience = options.pop("stages", 1), options.pop("patience", 0)
has_scaler = options.pop("scaler", False)
torch.set_num_threads(1)
set_seed(0)
rows = (torch.randint(20, (38, 1)) + torch.arange(8) + torch.randint(2, (38, 8))) % 20
data = [{"input_ids": row, "labels": row} for row in rows]
config = GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2)
config.bos_token_id = config.eos_token_id = 0
model = GPT2LMHeadModel(config)


class Hold(TrainerCallback):
    """Waits for as long as a file named after this moment exists."""

    def hold(self, moment):
        while Path(f"hold-{moment}").exists():
            Path(f"held-{moment}").touch()
            time.sleep(0.01)

    def on_step_begin(self, args, state, control, **kwargs):
        self.hold(f"step-{state.global_step + 1 + earlier_steps}")

    def on_prediction_step(self, args, state, control, **kwargs):
        self.hold(f"validation-{state.global_step + earlier_steps}")


class CountingTrainer(Trainer):
    def log(self, logs, *args, **kwargs):
        if "loss" in logs:
            logs["rows_seen"] = self.state.global_step * 8
        super().log(logs, *args, **kwargs)


earlier_steps, history = 0, []
for stage in range(stages):
    settings = {
        "output_dir": f"out-{stage}",
        "num_train_epochs": 4,  # of 4 steps, the last of them short
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.01,
        "warmup_steps": 2,
        "logging_steps": 1,
        "eval_strategy": "epoch",
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "use_cpu": not torch.cuda.is_available(),
    }
    trainer = CountingTrainer(
        model,
        TrainingArguments(**settings | options),
        train_dataset=data[:28],
        eval_dataset=data[28:],
        callbacks=[Hold(), *([EarlyStoppingCallback(patience, 10.0)] if patience else [])],
    )
    if has_scaler:  # as `fp16` has on a GPU
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
    trainer.train()
    earlier_steps += trainer.state.global_step
    history += trainer.state.log_history

weights = b"".join(p.detach().cpu().numpy().tobytes() for p in model.parameters())
result = {
    "weights": hashlib.sha256(weights).hexdigest(),
    "losses": [entry["loss"] for entry in history if "loss" in entry],
    "rates": [entry["learning_rate"] for entry in history if "loss" in entry],
    "validation": [entry["eval_loss"] for entry in history if "eval_loss" in entry],
}
Path(f"result-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(result))
