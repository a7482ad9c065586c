"""Turns transformers' config.json into an `Architecture`, and back.

Every key is either read, known to be harmless, or refused, because an option that was passed over
would give another model without a word. The spellings of transformers 4 and 5 are both read.
"""

import json
import re
from typing import Annotated, Any

import msgspec

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.architecture import Architecture, RopeScaling
from gputui.engine.text import excerpt, listing

CLASSES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gpt2": "GPT2LMHeadModel",
}

_Count = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
_Layers = Annotated[int, msgspec.Meta(ge=1, le=1024)]
_Positive = Annotated[float, msgspec.Meta(gt=0)]

_HARMLESS = re.compile(
    # Where the file came from, and how it was stored or run.
    r"_.*|transformers[._].*|unsloth_.*|(torch_)?dtype|name_or_path|use_cache|is_llama_config"
    r"|initializer_range|pretraining_tp|gradient_checkpointing|attn_implementation|torchscript"
    r"|use_bfloat16|tf_legacy_loss|chunk_size_feed_forward|reorder_and_upcast_attn|n_ctx"
    r"|tokenizer_class|.*_token_ids?|output_.*|return_dict.*|is_decoder|tie_encoder_decoder"
    # Heads for other tasks, whose weights would be refused.
    r"|summary_.*|id2label|label2id|num_labels|problem_type|finetuning_task|task_specific_params"
    r"|predict_special_tokens"
    # Defaults for generation.
    r"|do_sample|temperature|top_[kp]|typical_p|m(ax|in)_length|max_new_tokens|num_beam.*|prefix"
    r"|.*_penalty|early_stopping|.*no_repeat_ngram_size|num_return_sequences|remove_invalid_values"
)
_ONLY_VALUE: dict[str, Any] = {
    "scale_attn_weights": True,
    "is_causal": True,
    "use_rope": True,
    "partial_rotary_factor": 1,
    "position_embedding_type": "rope",
}
_DROPOUTS = ("attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop")
_MEANINGS = {
    "quantization_config": "quantised weights",
    "auto_map": "code from the model's repository",
    "num_local_experts": "a mixture of experts",
    "num_experts": "a mixture of experts",
}


def unsupported(what: str) -> InputError:
    return InputError(
        f"gputui's decoder does not implement {what}. To train this model with a script of your "
        "own, use `gputui run`"
    )


class _Options:
    """A JSON object whose keys are removed as they are read, so that the rest can be judged."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.rest = dict(values)

    def take(self, key: str, kind: Any, default: Any = ...) -> Any:
        if key not in self.rest and default is ...:
            raise InputError(f"config.json has no {key}")
        try:
            return msgspec.convert(self.rest.pop(key), kind) if key in self.rest else default
        except msgspec.ValidationError as error:
            raise InputError(f"config.json has a bad {key}: {error}") from None

    def require(self, key: str, *allowed: Any) -> None:
        if (value := self.rest.pop(key, allowed[0])) not in allowed:
            raise unsupported(_show(key, value))

    def refuse_rest(self) -> None:
        # An option that is null, false or empty is switched off, whatever it is.
        found = [
            _show(key, value)
            for key, value in self.rest.items()
            if (value != _ONLY_VALUE[key] if key in _ONLY_VALUE else value)
            and not _HARMLESS.fullmatch(key)
        ]
        if found:
            raise unsupported(listing(found))


def _show(key: str, value: Any) -> str:
    if key in _MEANINGS:
        return f"{_MEANINGS[key]} ({key})"
    return f"{excerpt(key)}={excerpt(json.dumps(value), 60)}"


def to_architecture(config: dict[str, Any]) -> tuple[Architecture, tuple[str, ...]]:
    """Return the architecture that a config.json describes, and notices for the user."""
    options = _Options(config)
    family = options.take("model_type", str)
    if family not in CLASSES:
        raise unsupported(f"{_show('model_type', family)}, but only {', '.join(CLASSES)}")
    causal = CLASSES[family]
    bare = re.sub("ForCausalLM|LMHeadModel", "Model", causal)
    options.require("architectures", [causal], [causal.replace("Llama", "LLaMA")], [bare], None)
    dropouts = [_show(key, rate) for key in _DROPOUTS if (rate := options.rest.pop(key, 0))]
    architecture = _read_gpt2(options) if family == "gpt2" else _read_llama(options, family)
    options.refuse_rest()
    notice = f"the base's dropout ({', '.join(dropouts)}) is not applied in training"
    return architecture, (notice,) if dropouts else ()


def _read_gpt2(options: _Options) -> Architecture:
    options.require("activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")
    width, heads = options.take("n_embd", _Count, 768), options.take("n_head", _Count, 12)
    if width % heads:
        raise InputError("config.json's n_embd is not a multiple of its n_head")
    return Architecture(
        family="gpt2",
        vocabulary=options.take("vocab_size", _Count, 50257),
        width=width,
        layers=options.take("n_layer", _Layers, 12),
        heads=heads,
        key_value_heads=heads,
        head_size=width // heads,
        mlp_width=options.take("n_inner", _Count | None, None) or 4 * width,
        max_positions=options.take("n_positions", _Count, 1024),
        norm_epsilon=options.take("layer_norm_epsilon", _Positive, 1e-5),
        tied=options.take("tie_word_embeddings", bool, True),
    )


def _read_llama(options: _Options, family: Any) -> Architecture:
    """Read a family like Llama's. A missing key has the default of its class in transformers."""
    options.require("hidden_act", "silu", "swish")
    width, heads = options.take("hidden_size", _Count), options.take("num_attention_heads", _Count)
    layers = options.take("num_hidden_layers", _Layers)
    shared = {"llama": None, "mistral": 8}.get(family, 32)
    shared = options.take("num_key_value_heads", _Count | None, shared) or heads
    head_size = options.take("head_dim", _Count | None, 128 if family == "qwen3" else None)
    head_size = head_size or width // heads
    if heads % shared:
        raise InputError("config.json's num_attention_heads is no multiple of num_key_value_heads")
    if head_size % 2 or not head_size:
        raise unsupported(f"rotary positions on heads of size {head_size}")
    positions = {"llama": 2048, "mistral": 2**17}.get(family, 2**15)
    positions = options.take("max_position_embeddings", _Count, positions)
    has_bias = family in ("llama", "qwen3") and options.take("attention_bias", bool, False)
    theta, scaling = _read_rope(options, positions)
    return Architecture(
        family=family,
        vocabulary=options.take("vocab_size", _Count),
        width=width,
        layers=layers,
        heads=heads,
        key_value_heads=shared,
        head_size=head_size,
        mlp_width=options.take("intermediate_size", _Count),
        max_positions=positions,
        norm_epsilon=options.take("rms_norm_eps", _Positive, 1e-6),
        tied=options.take("tie_word_embeddings", bool, False),
        qkv_bias=has_bias or family == "qwen2",
        attention_output_bias=has_bias,
        mlp_bias=family == "llama" and options.take("mlp_bias", bool, False),
        rope_theta=theta,
        rope_scaling=scaling,
        sliding_window=_read_window(options, family, layers),
    )


def _read_rope(options: _Options, positions: int) -> tuple[float, RopeScaling | None]:
    old = options.take("rope_scaling", dict[str, Any] | None, None)
    new = options.take("rope_parameters", dict[str, Any] | None, None)
    rope = _Options(old or new or {})
    theta = rope.take("rope_theta", _Positive, options.take("rope_theta", _Positive, 10_000.0))
    kind = rope.take("rope_type", str, rope.take("type", str, "default"))
    if kind == "default":
        scaling = None
    elif kind == "linear":
        scaling = RopeScaling(kind="linear", factor=rope.take("factor", _Positive))
    elif kind == "llama3":
        scaling = RopeScaling(
            kind="llama3",
            factor=rope.take("factor", _Positive),
            low_frequency_factor=rope.take("low_freq_factor", _Positive),
            high_frequency_factor=rope.take("high_freq_factor", _Positive),
            original_positions=rope.take("original_max_position_embeddings", _Count, positions),
        )
    else:
        raise unsupported(_show("rope_type", kind))
    rope.refuse_rest()
    return theta, scaling


def _read_window(options: _Options, family: str, layers: int) -> int | None:
    if family == "llama":
        return None
    window: int | None = options.take("sliding_window", _Count | None, 4096)
    if family == "mistral":
        return window
    if not options.take("use_sliding_window", bool, False):
        window = None
    first = options.take("max_window_layers", int, 28)
    kinds = options.take("layer_types", list[str] | None, None) or [
        "sliding_attention" if window and layer >= first else "full_attention"
        for layer in range(layers)
    ]
    if set(kinds) == {"full_attention"}:
        return None
    if set(kinds) == {"sliding_attention"} and window:
        return window
    raise unsupported("a sliding window in only some layers (layer_types, max_window_layers)")


def from_architecture(architecture: Architecture) -> dict[str, Any]:
    """Return a config.json, in the older spellings, which transformers 4 and 5 both read."""
    family = architecture.family
    config: dict[str, Any] = {
        "architectures": [CLASSES[family]],
        "model_type": family,
        "vocab_size": architecture.vocabulary,
        "tie_word_embeddings": architecture.tied,
    }
    if architecture.is_gpt2:
        return config | {
            "activation_function": "gelu_new",
            "n_embd": architecture.width,
            "n_layer": architecture.layers,
            "n_head": architecture.heads,
            "n_inner": architecture.mlp_width,
            "n_positions": architecture.max_positions,
            "n_ctx": architecture.max_positions,
            "layer_norm_epsilon": architecture.norm_epsilon,
        }
    config |= {
        "hidden_act": "silu",
        "hidden_size": architecture.width,
        "num_hidden_layers": architecture.layers,
        "num_attention_heads": architecture.heads,
        "num_key_value_heads": architecture.key_value_heads,
        "head_dim": architecture.head_size,
        "intermediate_size": architecture.mlp_width,
        "max_position_embeddings": architecture.max_positions,
        "rms_norm_eps": architecture.norm_epsilon,
        "rope_theta": architecture.rope_theta,
    }
    if scaling := architecture.rope_scaling:
        config["rope_scaling"] = {"rope_type": scaling.kind, "factor": scaling.factor}
        if scaling.kind == "llama3":
            config["rope_scaling"] |= {
                "low_freq_factor": scaling.low_frequency_factor,
                "high_freq_factor": scaling.high_frequency_factor,
                "original_max_position_embeddings": scaling.original_positions,
            }
    if family in ("llama", "qwen3"):
        config["attention_bias"] = architecture.qkv_bias
    if family == "llama":
        return config | {"mlp_bias": architecture.mlp_bias}
    config["sliding_window"] = architecture.sliding_window
    if family != "mistral" and architecture.sliding_window:
        config |= {"use_sliding_window": True, "max_window_layers": 0}
    return config
