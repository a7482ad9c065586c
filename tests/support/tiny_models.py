"""Writes tiny random models of each family, as transformers saves them, without PyTorch."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy its bfloat16)
import numpy as np
from safetensors.numpy import save_file

from gputui.engine.tasks.tokens import hf_config
from gputui.engine.tasks.tokens.architecture import Architecture, RopeScaling

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "gpt2")
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
"""Their ids are 0, 1 and 2. The first starts a document, and the last is the end token."""
VOCABULARY = 320

_WORDS = "the and user assistant cat dog is on in it to of what say hello 12 123"
_QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_TRAITS: dict[str, dict[str, Any]] = {
    "llama": {"rope_scaling": RopeScaling(kind="llama3", factor=8.0, original_positions=64)},
    "mistral": {"tied": False, "sliding_window": 24},
    "qwen2": {"qkv_bias": True, "rope_theta": 1e6, "norm_epsilon": 1e-6},
    "qwen3": {"tied": False, "head_size": 16},
    "gpt2": {"key_value_heads": 4},
}


def tiny_architecture(family: str, **changes: Any) -> Architecture:
    """Return a tiny architecture with what is special to its family, and with `changes`."""
    sizes = {"vocabulary": VOCABULARY, "width": 32, "layers": 2, "mlp_width": 64}
    heads = {"heads": 4, "key_value_heads": 2, "head_size": 8, "max_positions": 256}
    return Architecture(family=family, **sizes | heads | _TRAITS[family] | changes)


def random_weights(shapes: dict[str, tuple[int, ...]], seed: int = 0) -> dict[str, np.ndarray]:
    """Return weights large enough that a mistake in any one of them shows in the logits."""
    random = np.random.default_rng(seed)
    weights = {name: random.normal(0, 0.15, shape) for name, shape in shapes.items()}
    return {
        name: (value + (value.ndim == 1 and name.endswith("weight"))).astype(np.float32)
        for name, value in weights.items()
    }


def write_tiny_model(
    folder: Path,
    family: str = "llama",
    *,
    dtype: str = "float32",
    shards: int = 1,
    template: str | None = CHAT_TEMPLATE,
    seed: int = 0,
    **changes: Any,
) -> Path:
    """Write a model's folder, and return it. `changes` are fields of `Architecture`.

    Mistral's tokenizer is in SentencePiece's style, and the others are byte-level.
    """
    folder.mkdir(parents=True, exist_ok=True)
    architecture = tiny_architecture(family, **changes)
    ends = {"bos_token_id": 0, "eos_token_id": 2}
    config = hf_config.from_architecture(architecture) | ends | {"torch_dtype": dtype}
    _write_json(folder / "config.json", config)
    _write_json(folder / "generation_config.json", ends)
    weights = random_weights(architecture.weight_shapes(), seed)
    names = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    names = names if shards > 1 else ["model.safetensors"]
    places = {name: names[index % shards] for index, name in enumerate(weights)}
    for file in names:
        part = {name: weights[name].astype(dtype) for name in weights if places[name] == file}
        save_file(part, folder / file, {"format": "pt"})
    if shards > 1:
        _write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})
    (folder / "tokenizer.json").write_text(_tokenizer(family))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": SPECIAL_TOKENS[0],
        "eos_token": SPECIAL_TOKENS[2],
    }
    chat = {"chat_template": template} if template else {}
    _write_json(folder / "tokenizer_config.json", settings | chat)
    return folder


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2))


@cache
def _tokenizer(family: str) -> str:
    is_pieces = family == "mistral"
    if is_pieces:
        tokens = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(set("▁" + _WORDS) - {" "})
    else:
        visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
        tokens = [chr(code) for code in [*visible, *range(256, 512 - len(visible))]]
    tokens, merges = [*SPECIAL_TOKENS, *tokens], []
    for word in _WORDS.split():
        word = ("▁" if is_pieces else "Ġ") + word
        for end in range(2, len(word) + 1):
            if word[:end] not in tokens and len(tokens) < VOCABULARY:
                tokens.append(word[:end])
                merges.append([word[: end - 1], word[end - 1]])
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    description = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, "special": True, **flags}
            for index, token in enumerate(SPECIAL_TOKENS)
        ],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "byte_fallback": is_pieces},
        **(_piece_steps() if is_pieces else _byte_steps(family)),
    }
    return json.dumps(description)


def _byte_steps(family: str) -> dict[str, Any]:
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    if not family.startswith("qwen"):
        return {"pre_tokenizer": level | {"use_regex": True}, "decoder": level}
    split = {"pattern": {"Regex": _QWEN_SPLIT}, "behavior": "Isolated", "invert": False}
    steps = [{"type": "Split", **split}, level | {"use_regex": False}]
    return {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": level,
    }


def _piece_steps() -> dict[str, Any]:
    start = SPECIAL_TOKENS[0]
    single = [
        {"SpecialToken": {"id": start, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    spaces = {"replacement": "▁", "prepend_scheme": "first", "split": False}
    return {
        "pre_tokenizer": {"type": "Metaspace", **spaces},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {start: {"id": start, "ids": [0], "tokens": [start]}},
        },
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
