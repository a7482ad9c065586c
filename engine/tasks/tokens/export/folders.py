"""Writes the folders that transformers and PEFT load."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from gputui.engine.tasks.tokens import hf_config
from gputui.engine.tasks.tokens.architecture import Shapes
from gputui.engine.tasks.tokens.export.trained_model import (
    TrainedModel,
    cast,
    check_room,
    count_values,
)
from gputui.engine.tasks.tokens.weight_files import INDEX_FILE, SINGLE_FILE

SHARD_BYTES = 2 * 10**9
"""The size of a shard, which is also the most that is held in memory."""


def write_merged(model: TrainedModel, folder: Path, dtype: str) -> None:
    """Write a whole model, with any adapter merged into its weights."""
    shapes, value_bytes = model.architecture.weight_shapes(), np.dtype(dtype).itemsize
    size = count_values(shapes) * value_bytes
    check_room(folder, size)
    shards, weights = _plan_shards(shapes, SHARD_BYTES // value_bytes), model.merged_weights()
    for file, names in shards.items():
        pairs = (next(weights) for _ in names)
        _save({name: cast(name, weight, dtype) for name, weight in pairs}, folder / file)
    if len(shards) > 1:
        places = {name: file for file, names in shards.items() for name in names}
        write_json(folder / INDEX_FILE, {"metadata": {"total_size": size}, "weight_map": places})
    generation = model.generation_config()
    config = hf_config.from_architecture(model.architecture) | {
        "torch_dtype": dtype,
        "bos_token_id": generation["bos_token_id"],
        "eos_token_id": model.tokenizer.eos,
    }
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", generation)
    model.tokenizer.write(folder)


def write_adapter(model: TrainedModel, folder: Path, dtype: str) -> None:
    """Write LoRA's matrices as a PEFT adapter, with the tokenizer and the template."""
    architecture, lora = model.architecture, model.config.lora
    assert model.base is not None
    matrices = {
        f"base_model.model.{name}": cast(name, model.trained(name), dtype)
        for name in architecture.adapter_shapes(lora.rank, lora.targets)
    }
    _save(matrices, folder / "adapter_model.safetensors")
    layers = architecture.adapted_layers(lora.targets)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.base.name,
        "revision": model.base.revision or None,
        "r": lora.rank,
        "lora_alpha": int(lora.alpha) if lora.alpha == int(lora.alpha) else lora.alpha,
        "lora_dropout": 0.0,
        "target_modules": sorted({name.rpartition(".")[2] for name in layers}),
        "fan_in_fan_out": architecture.is_gpt2,
        "bias": "none",
        "inference_mode": True,
    }
    write_json(folder / "adapter_config.json", config)
    model.tokenizer.write(folder)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def _plan_shards(shapes: Shapes, most_values: int) -> dict[str, list[str]]:
    """Return the names of the weights in each file, in order."""
    shards: list[Shapes] = [{}]
    for name, shape in shapes.items():
        if shards[-1] and count_values(shards[-1] | {name: shape}) > most_values:
            shards.append({})
        shards[-1][name] = shape
    if len(shards) == 1:
        return {SINGLE_FILE: list(shapes)}
    return {
        f"model-{number:05}-of-{len(shards):05}.safetensors": list(shard)
        for number, shard in enumerate(shards, 1)
    }


def _save(tensors: dict[str, NDArray[Any]], path: Path) -> None:
    # The library writes a private temporary file, so the mode that the umask gives is put back.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(tensors, path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(mode)
