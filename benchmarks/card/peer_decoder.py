"""The token task's decoder as transformers builds it, with LoRA as PEFT computes it.

The card's machine need not have PEFT.
"""

import dataclasses

import torch
from recording import WEIGHTS, Recording
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM


class Adapted(nn.Module):
    """A frozen linear layer, and the low-rank product that is added to it."""

    def __init__(self, frozen: nn.Module, down: Tensor, up: Tensor, scale: float) -> None:
        super().__init__()
        self.frozen, self.scale = frozen, scale
        self.down, self.up = nn.Parameter(down), nn.Parameter(up)

    def forward(self, x: Tensor) -> Tensor:
        low = functional.linear(x, self.down)
        return self.frozen(x) + functional.linear(low, self.up) * self.scale


class Decoder(nn.Module):
    """Has the recording's first weights. As in ours, frozen ones are in `train.precision`."""

    COLUMNS = ("inputs", "targets", "weights", "positions")

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        settings = recording.settings
        self.dtype = getattr(torch, settings["train.precision"])
        config = AutoConfig.for_model(**recording.transformers_config)
        config.update(dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0))
        self.model = model = AutoModelForCausalLM.from_config(config).float()
        first = {
            variable.name.removeprefix(WEIGHTS): torch.from_numpy(
                dataclasses.replace(variable, dtype="float32").first_value()
            )
            for variable in recording.variables
            if variable.name.startswith(WEIGHTS)
        }
        for name, weight in model.named_parameters():
            weight.data.copy_(first.pop(name))
        if settings["train.recompute"]:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        if rank := settings["lora.rank"]:
            for weight in model.parameters():
                weight.requires_grad_(False).data = weight.data.to(self.dtype)
            for layer in {name.rpartition(".lora_")[0] for name in first}:
                down, up = (first[f"{layer}.lora_{matrix}.weight"] for matrix in "AB")
                scale = settings["lora.alpha"] / rank
                model.set_submodule(layer, Adapted(model.get_submodule(layer), down, up, scale))

    def blank_state(self, device: str) -> list[Tensor]:
        return []

    def forward(
        self, inputs: Tensor, targets: Tensor, weights: Tensor, positions: Tensor, state: list
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the mean loss of the trained tokens, and no state."""
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            logits = self.model(inputs, position_ids=positions, use_cache=False).logits
        losses = functional.cross_entropy(
            logits.float().flatten(0, 1), targets.flatten(), reduction="none"
        )
        return (losses * weights.flatten()).sum() / weights.sum(), state
