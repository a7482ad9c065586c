"""Writes a model as one GGUF file, in llama.cpp's names and layouts."""

import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray

from gputui.engine.tasks.tokens.architecture import Architecture, RopeScaling
from gputui.engine.tasks.tokens.export.gguf_vocabulary import add_vocabulary, unreproducible
from gputui.engine.tasks.tokens.export.trained_model import TrainedModel, cast, check_room

_KINDS = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "gpt2": gguf.MODEL_ARCH.GPT2,
}
_TYPES = {
    "float32": (TensorType.F32, gguf.LlamaFileType.ALL_F32),
    "float16": (TensorType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "bfloat16": (TensorType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    "q8_0": (TensorType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}


def write_gguf(model: TrainedModel, path: Path, dtype: str, title: str) -> list[str]:
    """Write the merged weights, the tokenizer and the template, and return notices."""
    architecture = model.architecture
    _check_reproducible(architecture, model.config.train.seq_length)
    kind = _KINDS[architecture.family]
    writer = gguf.GGUFWriter(None, gguf.MODEL_ARCH_NAMES[kind])
    writer.add_name(title)
    writer.add_file_type(_TYPES[dtype][1])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    notices = _add_architecture(writer, architecture)
    notices += add_vocabulary(writer, model)

    # The header lists every tensor, so all are planned before the first is computed.
    types, size = _plan_tensors(writer, architecture, _TYPES[dtype][0])
    scaling = architecture.rope_scaling
    divisors = (
        _rope_divisors(architecture, scaling) if scaling and scaling.kind == "llama3" else None
    )
    if divisors is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
    check_room(path.resolve().parent, size)
    try:
        writer.write_header_to_file(path)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, weight in model.merged_weights():
            writer.write_tensor_data(
                _encode(name, _lay_out(architecture, name, weight), types[name])
            )
        if divisors is not None:
            writer.write_tensor_data(divisors)
    finally:
        writer.close()
    return notices


def _check_reproducible(architecture: Architecture, trained_length: int) -> None:
    family, scaling = architecture.family, architecture.rope_scaling
    if (window := architecture.sliding_window) and window < trained_length:
        raise unreproducible(
            f"its sliding_window of {window:,} tokens, which is shorter than the rows that it was "
            f"trained on, and which llama.cpp does not apply to {family} models"
        )
    if family.startswith("qwen") and scaling and scaling.kind == "llama3":
        raise unreproducible(f"rope_type=llama3 in a {family} model")
    if family == "qwen3" and architecture.attention_output_bias:
        raise unreproducible("attention_bias in a qwen3 model")
    if family == "qwen2" and architecture.heads * architecture.head_size != architecture.width:
        raise unreproducible(f"head_dim={architecture.head_size} in a qwen2 model")


def _add_architecture(writer: gguf.GGUFWriter, architecture: Architecture) -> list[str]:
    context = min(architecture.max_positions, architecture.sliding_window or math.inf)
    writer.add_context_length(int(context))
    writer.add_vocab_size(architecture.vocabulary)
    writer.add_embedding_length(architecture.width)
    writer.add_block_count(architecture.layers)
    writer.add_feed_forward_length(architecture.mlp_width)
    writer.add_head_count(architecture.heads)
    writer.add_head_count_kv(architecture.key_value_heads)
    if architecture.is_gpt2:
        writer.add_layer_norm_eps(architecture.norm_epsilon)
        return []
    writer.add_layer_norm_rms_eps(architecture.norm_epsilon)
    writer.add_key_length(architecture.head_size)
    writer.add_value_length(architecture.head_size)
    writer.add_rope_dimension_count(architecture.head_size)
    writer.add_rope_freq_base(architecture.rope_theta)
    if architecture.rope_scaling and architecture.rope_scaling.kind == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(architecture.rope_scaling.factor)
    if context < architecture.max_positions:
        return [f"llama.cpp applies no sliding window, so the file's context is {context:,} tokens"]
    return []


def _plan_tensors(
    writer: gguf.GGUFWriter, architecture: Architecture, matrix_type: TensorType
) -> tuple[dict[str, TensorType], int]:
    """List the weights in the header. Return the type of each, and the bytes of all."""
    names = gguf.get_tensor_name_map(_KINDS[architecture.family], architecture.layers)
    types, total = {}, 0
    for name, stored_shape in architecture.weight_shapes().items():
        shape = stored_shape[::-1] if _is_transposed(architecture, name) else stored_shape
        # llama.cpp adds and scales by vectors and positions in float32 only.
        kind = TensorType.F32 if len(shape) == 1 or ".wpe." in name else matrix_type
        if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:  # rows are quantised in whole blocks
            kind = TensorType.F16
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert new_name is not None, name
        writer.add_tensor_info(new_name, shape, np.dtype(np.float32), size, raw_dtype=kind)
        types[name], total = kind, total + size
    return types, total


def _is_transposed(architecture: Architecture, name: str) -> bool:
    return architecture.is_gpt2 and ".c_" in name


def _lay_out(
    architecture: Architecture, name: str, weight: NDArray[np.float32]
) -> NDArray[np.float32]:
    if _is_transposed(architecture, name):
        return weight.T
    is_rotated = ".q_proj." in name or ".k_proj." in name
    if is_rotated and _KINDS[architecture.family] == gguf.MODEL_ARCH.LLAMA:
        # transformers rotates feature i of a head with i + half, and llama.cpp's llama rotates
        # neighbours, so the two halves are interleaved.
        halves = weight.reshape(-1, 2, architecture.head_size // 2, *weight.shape[1:])
        return halves.swapaxes(1, 2).reshape(weight.shape)
    return weight


def _encode(name: str, weight: NDArray[np.float32], kind: TensorType) -> NDArray[Any]:
    if kind == TensorType.F16:
        return cast(name, weight, "float16")
    return gguf.quantize(np.ascontiguousarray(weight), kind)


def _rope_divisors(architecture: Architecture, scaling: RopeScaling) -> NDArray[np.float32]:
    """Return what Llama 3's scaling divides each rotary frequency by."""
    exponents = np.arange(0, architecture.head_size, 2) / architecture.head_size
    turns = scaling.original_positions / (2 * np.pi * architecture.rope_theta**exponents)
    bounds = (scaling.low_frequency_factor, scaling.high_frequency_factor)
    divisors: NDArray[np.float64] = 1 / np.interp(turns, bounds, (1 / scaling.factor, 1))
    return divisors.astype(np.float32)
