"""Finds, checks and reads the safetensors files of a pretrained model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.architecture import Architecture
from gputui.engine.tasks.tokens.hf_config import unsupported
from gputui.engine.text import excerpt, listing

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_BUFFER = re.compile(r".*\.(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)")
"""Older files hold the causal mask and the rotary frequencies, which are computed instead."""


class StoredTensor(NamedTuple):
    """Where a weight is, and what its file says of it."""

    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: str

    def read(self) -> NDArray[Any]:
        import ml_dtypes  # noqa: F401  (gives NumPy its bfloat16)
        from safetensors import safe_open

        # A file that stayed mapped would count in the process's memory, beside the model.
        with safe_open(self.path, "numpy") as file:
            tensor: NDArray[Any] = file.get_tensor(self.key)
        return tensor


def shard_names(index: Mapping[str, Any]) -> list[str]:
    """Return the files that a sharded model's index names."""
    try:
        names = sorted(set(msgspec.convert(index.get("weight_map"), dict[str, str]).values()))
    except msgspec.ValidationError:
        raise InputError(f"{INDEX_FILE} has no weight_map from tensors to files") from None
    for name in names:
        if not re.fullmatch(r"[\w.-]+\.safetensors", name):
            raise InputError(
                f"{INDEX_FILE} names {excerpt(name)}: not a safetensors file beside it"
            )
    return names


def find_tensors(paths: Sequence[Path], architecture: Architecture) -> dict[str, StoredTensor]:
    """Return the files' tensors by the names of `weight_shapes`. Only headers are read."""
    from safetensors import SafetensorError, safe_open

    # A model that was saved without its output layer, as GPT-2 was, lacks the prefix.
    prefix = "transformer." if architecture.is_gpt2 else "model."
    shapes = architecture.weight_shapes()
    tensors: dict[str, StoredTensor] = {}
    for path in paths:
        try:
            with safe_open(path, "numpy") as file:
                headers = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
                for key, header in headers.items():
                    name = prefix + key if prefix + key in shapes else key
                    if name in tensors:
                        raise InputError(f"its files hold {excerpt(name, 80)} twice")
                    if not _BUFFER.fullmatch(key):
                        shape, dtype = tuple(header.get_shape()), header.get_dtype()
                        tensors[name] = StoredTensor(path, key, shape, _DTYPES.get(dtype, dtype))
        except SafetensorError as error:
            raise InputError(
                f"{path.name} is cut short or is not a safetensors file ({error}). "
                "Download it again; a clone needs `git lfs pull`"
            ) from None
    if architecture.tied and "lm_head.weight" in tensors:
        tensors.setdefault(architecture.embedding_name, tensors["lm_head.weight"])
    return tensors


def check_tensors(tensors: Mapping[str, StoredTensor], architecture: Architecture) -> None:
    """Refuse tensors that are not exactly the weights of `architecture`."""
    shapes = architecture.weight_shapes()
    if missing := [name for name in shapes if name not in tensors]:
        raise InputError(f"its files lack {listing(missing, 3)}, which config.json calls for")
    shapes.setdefault("lm_head.weight", shapes[architecture.embedding_name])
    if extra := [excerpt(name, 80) for name in tensors if name not in shapes]:
        raise unsupported(f"the weights {listing(extra, 3)}, which config.json does not call for")
    for name, tensor in tensors.items():
        if tensor.dtype not in _DTYPES.values():
            raise unsupported(f"weights of type {tensor.dtype} ({name})")
        if tensor.shape != shapes[name]:
            raise InputError(
                f"{name} has the shape {list(tensor.shape)}, but config.json calls for "
                f"{list(shapes[name])}"
            )
    output = tensors.get("lm_head.weight") if architecture.tied else None
    if output and not np.array_equal(output.read(), tensors[architecture.embedding_name].read()):
        raise InputError(
            "config.json has tie_word_embeddings, but lm_head.weight differs from the embedding"
        )
