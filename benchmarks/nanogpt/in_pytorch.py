"""Trains the baseline, nanoGPT's recipe in eager PyTorch, and prints one JSON object.

python in_pytorch.py TEXT [STEPS]
"""

import json
import sys
import time

import numpy as np
import recipe
import torch
from recipe import BATCH, CONTEXT, HEADS, WIDTH
from torch import nn
from torch.nn import functional


def linear(inputs: int, outputs: int, std: float = recipe.INIT_STD) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=std)
    return layer


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), linear(WIDTH, 3 * WIDTH))
        self.merge = linear(WIDTH, WIDTH, recipe.RESIDUAL_STD)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH, bias=False),
            linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            linear(4 * WIDTH, WIDTH, recipe.RESIDUAL_STD),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.project(x).split(WIDTH, dim=-1)
        by_head = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(*by_head, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.symbols = nn.Parameter(torch.randn(symbols, WIDTH) * recipe.INIT_STD)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH) * recipe.INIT_STD)
        blocks = (Block() for _ in range(recipe.LAYERS))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH, bias=False))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Return the loss on every symbol of each window except its first."""
        inputs, targets = windows[:, :-1], windows[:, 1:]
        x = functional.embedding(inputs, self.symbols) + self.positions[: inputs.shape[1]]
        logits = functional.linear(self.body(x), self.symbols)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")


def validate(model: Model, text: torch.Tensor) -> float:
    """Return the mean loss on every symbol but the first, in windows that do not overlap."""
    windows = text.unfold(0, CONTEXT + 1, CONTEXT)
    rest = text[len(windows) * CONTEXT :]
    batches = list(windows.split(64))
    if len(rest) > 1:
        batches.append(rest[None])
    with torch.no_grad():
        return torch.cat([model(batch) for batch in batches]).mean().item()


def main(path: str, steps: int) -> None:
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = True  # as TensorFlow does
    device = "cuda" if torch.cuda.is_available() else "cpu"
    symbols, ids = np.unique(np.fromfile(path, np.uint8), return_inverse=True)
    train, valid = torch.from_numpy(ids).to(device).tensor_split([int(0.9 * len(ids))])
    model = Model(len(symbols)).to(device)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == rank], "weight_decay": decay}
        for rank, decay in ((2, recipe.WEIGHT_DECAY), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=recipe.BETAS, fused=device == "cuda")
    windows, step_times = train.unfold(0, CONTEXT + 1, 1), [time.perf_counter()]
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate(step)
        loss = model(windows[torch.randint(len(windows), (BATCH,))]).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), recipe.CLIP_NORM)
        optimizer.step()
        loss.item()  # waits for a GPU
        step_times.append(time.perf_counter())
    throughput = (
        (steps - recipe.UNTIMED_STEPS)
        * BATCH
        * CONTEXT
        / (step_times[-1] - step_times[recipe.UNTIMED_STEPS])
    )
    results = {
        "seconds": step_times[-1] - step_times[0],
        "throughput": throughput,
        "timed": [step_times[recipe.UNTIMED_STEPS], step_times[-1]],
        "loss": validate(model, valid),
    }
    print(json.dumps(results | {"device": device}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else recipe.STEPS)
