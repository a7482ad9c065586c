"""Trains a tiny classifier with Lightning. The first argument overrides the trainer's arguments."""

import hashlib
import importlib
import json
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

options = json.loads(sys.argv[1]) if sys.argv[1:] else {}
pl = importlib.import_module(options.pop("package", "lightning.pytorch"))
tune, checkpoints = options.pop("tune", False), options.pop("checkpoints", None)
workers, ckpt_path = options.pop("workers", 0), options.pop("ckpt_path", None)
lr, on_plateau = options.pop("lr", 0.05), options.pop("plateau", True)


def hold(moment):
    """Waits for as long as a file named after this moment exists."""
    while Path(f"hold-{moment}").exists():
        Path(f"held-{moment}").touch()
        time.sleep(0.01)


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.lr, self.is_tuning = lr, False
        self.net = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 2))
        self.history = {"losses": {}, "rates": {}, "validation": []}

    def on_train_batch_start(self, batch, index):
        if not self.is_tuning:
            hold(f"step-{self.global_step + 1}")
        self.history["rates"][self.global_step] = self.trainer.optimizers[0].param_groups[0]["lr"]

    def training_step(self, batch, index):
        logits = self.net(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.log("train_loss", loss)
        self.log("train_accuracy", (logits.argmax(1) == batch[1]).float().mean())
        self.history["losses"].setdefault(self.global_step, []).append(loss.item())
        return loss

    def validation_step(self, batch, index):
        hold(f"validation-{self.global_step}")
        self.log("val_loss", nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            self.history["validation"].append(self.trainer.callback_metrics["val_loss"].item())

    def on_save_checkpoint(self, checkpoint):
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint):
        self.history = checkpoint["history"]

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.lr)
        schedulers = torch.optim.lr_scheduler
        decay = {"scheduler": schedulers.ExponentialLR(optimizer, 0.95), "interval": "step"}
        plateau = schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
        plateau = {"scheduler": plateau, "monitor": "val_loss"}
        return [optimizer], [decay, plateau] if on_plateau else [decay]


if __name__ == "__main__":
    torch.set_num_threads(1)
    pl.seed_everything(0)
    x = torch.randn(38, 4)
    y = (x.sum(1) > 0).long()
    train = DataLoader(TensorDataset(x[:28], y[:28]), 4, shuffle=True, num_workers=workers)
    valid = DataLoader(TensorDataset(x[28:], y[28:]), 5)
    model = Classifier()
    settings = {
        "max_epochs": 4,  # of 4 steps, the last of them short
        "accumulate_grad_batches": 2,
        "log_every_n_steps": 1,
        "logger": False,
        "enable_checkpointing": checkpoints is not None,
        "callbacks": [pl.callbacks.ModelCheckpoint("out", **checkpoints)] if checkpoints else [],
    }
    if options.pop("scaler", False):  # as "16-mixed" has on a GPU
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        settings["plugins"] = [pl.plugins.MixedPrecision("16-mixed", "cpu", scaler)]
    trainer = pl.Trainer(**settings | options)
    if tune:
        model.is_tuning = True
        pl.tuner.Tuner(trainer).lr_find(model, train, min_lr=1e-3, num_training=14)
        model.is_tuning = False
    trainer.fit(model, train, valid, ckpt_path=ckpt_path)

    weights = b"".join(p.detach().cpu().numpy().tobytes() for p in model.parameters())
    result = {
        "weights": hashlib.sha256(weights).hexdigest(),
        "validation": model.history["validation"],
        "losses": [sum(losses) / len(losses) for losses in model.history["losses"].values()],
        "rates": list(model.history["rates"].values()),
    }
    Path(f"result-{trainer.global_rank}.json").write_text(json.dumps(result))
