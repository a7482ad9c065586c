"""Trains a recording's model in PyTorch, with `torch.compile` and fused attention and AdamW.

It has the same first weights, batches and learning rates, and prints one JSON object. The token
task's decoder comes from transformers, and is not compiled, as in its Trainer.

python peer.py RECORDING cuda|cpu
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from recording import TRAIN, WEIGHTS, Recording
from torch import Tensor, nn
from torch.nn import functional

WARM_UP_STEPS, MAX_STEPS = 3, 100


def rms_norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6).to(x.dtype)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    left, right = x.chunk(2, dim=-1)
    return torch.cat([left * cos - right * sin, left * sin + right * cos], dim=-1)


class Transformer(nn.Module):
    """The built-in Transformer, in which each byte sees `context` bytes back, across batches."""

    COLUMNS = ("inputs", "targets", "reset")

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        settings = recording.settings
        self.heads, self.dropout = settings["model.heads"], settings["model.dropout"]
        self.context, self.window = settings["model.context"], settings["train.seq_length"]
        self.dtype = getattr(torch, settings["train.precision"])
        self.weights = nn.ParameterDict(
            {
                "_".join(variable.name.split("/")[1:-1]): torch.from_numpy(variable.first_value())
                for variable in recording.variables
                if variable.name.startswith(WEIGHTS)
            }
        )
        half = settings["model.width"] // self.heads // 2
        places = torch.arange(self.context + self.window)
        angles = places[:, None] * 10_000.0 ** (-torch.arange(half, dtype=torch.float64) / half)
        distance = self.context + torch.arange(self.window)[:, None] - places
        self.register_buffer("cos", angles.cos().to(self.dtype))
        self.register_buffer("sin", angles.sin().to(self.dtype))
        self.register_buffer("in_reach", (distance >= 0) & (distance <= self.context))
        self.register_buffer("is_new", places >= self.context)
        shape = (settings["train.batch_size"], self.context, 2 * settings["model.width"])
        self.cache_shapes = [shape] * settings["model.layers"]

    def blank_state(self, device: str) -> list[Tensor]:
        return [torch.zeros(shape, dtype=self.dtype, device=device) for shape in self.cache_shapes]

    def forward(
        self, inputs: Tensor, targets: Tensor, reset: Tensor, caches: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the mean loss, and each layer's next keys and values."""
        visible = self.in_reach & (self.is_new | ~reset[:, None, None, None])
        x, carried = functional.embedding(inputs, self.weights["embedding"]).to(self.dtype), []
        for layer, cache in enumerate(caches):
            projected = self._dense(rms_norm(x), f"block{layer}_query_key_value")
            query, new = projected.tensor_split([x.shape[-1]], dim=-1)
            cache = torch.cat([cache, new], dim=1)
            carried.append(cache[:, self.window :].detach().contiguous())
            query, key, value = (
                part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
                for part in (query, *cache.chunk(2, dim=-1))
            )
            query = rotate(rms_norm(query), self.cos[self.context :], self.sin[self.context :])
            key = rotate(rms_norm(key), self.cos, self.sin)
            mixed = functional.scaled_dot_product_attention(query, key, value, visible)
            mixed = self._dense(mixed.transpose(1, 2).flatten(2), f"block{layer}_attention_out")
            x = x + functional.dropout(mixed, self.dropout)
            hidden = self._dense(rms_norm(x), f"block{layer}_mlp_in").relu().square()
            x = x + functional.dropout(self._dense(hidden, f"block{layer}_mlp_out"), self.dropout)
        logits = self._dense(rms_norm(x), "head").float()
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten()), carried

    def _dense(self, x: Tensor, name: str) -> Tensor:
        return x @ self.weights[name].to(self.dtype)


def train(recording: Recording, device: str) -> dict[str, Any]:
    settings = recording.settings
    if recording.transformers_config:
        from peer_decoder import Decoder

        model = compiled = Decoder(recording).to(device)
    else:
        model = Transformer(recording).to(device)
        compiled = torch.compile(model, fullgraph=True)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(
        trained,
        betas=(settings["optimizer.beta1"], settings["optimizer.beta2"]),
        weight_decay=settings["optimizer.weight_decay"],
        fused=True,
    )
    columns = {}
    for argument in recording.programs[TRAIN].arguments:
        values, order = recording.inputs(TRAIN, argument)
        columns[argument.name.split(".")[-1]] = torch.from_numpy(values[order[:MAX_STEPS]])
    batches = [columns[name].to(device) for name in model.COLUMNS]

    def clock() -> float:
        getattr(torch, device).synchronize()
        return time.perf_counter()

    caches, losses, started_at = model.blank_state(device), [], clock()
    for step, batch in enumerate(zip(*batches, strict=True)):
        if step == WARM_UP_STEPS:
            warm_at = clock()
        loss, caches = compiled(*batch, caches)
        loss.backward()
        nn.utils.clip_grad_norm_(trained, settings["optimizer.clip_norm"] or torch.inf)
        optimizer.param_groups[0]["lr"] = recording.learning_rates[step]
        # TensorFlow adds epsilon before it corrects the variance's bias, and PyTorch after.
        correction = (1 - settings["optimizer.beta2"] ** (step + 1)) ** 0.5
        optimizer.param_groups[0]["eps"] = 1e-7 / correction
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    step_seconds = (clock() - warm_at) / (len(losses) - WARM_UP_STEPS)
    return {
        "losses": [loss.item() for loss in losses],
        "compile_seconds": warm_at - started_at - WARM_UP_STEPS * step_seconds,
        "step_seconds": step_seconds,
        "peak_bytes": torch.cuda.max_memory_allocated() if device == "cuda" else None,
        "torch": torch.__version__,
    }


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high" if sys.argv[2] == "cuda" else "highest")  # as XLA
    print(json.dumps(train(Recording.load(Path(sys.argv[1])), sys.argv[2])))
