"""`Architecture`: the shape of a decoder, and the names and shapes of its weights.

The names and layouts are those of transformers, in checkpoints too, so weights go in and out as
they are.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from gputui.engine.errors import InputError

Shapes = dict[str, tuple[int, ...]]


class RopeScaling(Struct, frozen=True, kw_only=True):
    """Stretches rotary positions. Llama 3 stretches only the long wavelengths."""

    kind: Literal["linear", "llama3"]
    factor: float
    low_frequency_factor: float = 1.0
    high_frequency_factor: float = 4.0
    original_positions: int = 0


class Linear(NamedTuple):
    """A linear layer of a block."""

    inputs: int
    outputs: int
    has_bias: bool


class Architecture(Struct, frozen=True, kw_only=True):
    """All that decides what a decoder computes, apart from its weights.

    GPT-2 has learned positions, layer normalisation and a GELU. The other families have rotary
    positions, RMS normalisation and a gated SiLU.
    """

    family: Literal["llama", "mistral", "qwen2", "qwen3", "gpt2"]
    """The `model_type` of transformers."""
    vocabulary: int
    width: int
    layers: int
    heads: int
    key_value_heads: int
    head_size: int
    mlp_width: int
    max_positions: int
    norm_epsilon: float = 1e-5
    tied: bool = True
    """Whether the token embedding is the output layer too."""
    qkv_bias: bool = False
    attention_output_bias: bool = False
    mlp_bias: bool = False
    rope_theta: float = 10_000.0
    rope_scaling: RopeScaling | None = None
    sliding_window: int | None = None
    """How many positions a token sees, its own included, if not all."""

    @property
    def is_gpt2(self) -> bool:
        return self.family == "gpt2"

    @property
    def embedding_name(self) -> str:
        return "transformer.wte.weight" if self.is_gpt2 else "model.embed_tokens.weight"

    @property
    def output_name(self) -> str:
        return self.embedding_name if self.tied else "lm_head.weight"

    def block_name(self, layer: int) -> str:
        return f"transformer.h.{layer}" if self.is_gpt2 else f"model.layers.{layer}"

    def block_linears(self) -> dict[str, Linear]:
        """Return the linear layers of one block, by their names within it."""
        width, mlp = self.width, self.mlp_width
        if self.is_gpt2:
            return {
                "attn.c_attn": Linear(width, 3 * width, True),
                "attn.c_proj": Linear(width, width, True),
                "mlp.c_fc": Linear(width, mlp, True),
                "mlp.c_proj": Linear(mlp, width, True),
            }
        queries, keys = self.heads * self.head_size, self.key_value_heads * self.head_size
        return {
            "self_attn.q_proj": Linear(width, queries, self.qkv_bias),
            "self_attn.k_proj": Linear(width, keys, self.qkv_bias),
            "self_attn.v_proj": Linear(width, keys, self.qkv_bias),
            "self_attn.o_proj": Linear(queries, width, self.attention_output_bias),
            "mlp.gate_proj": Linear(width, mlp, self.mlp_bias),
            "mlp.up_proj": Linear(width, mlp, self.mlp_bias),
            "mlp.down_proj": Linear(mlp, width, self.mlp_bias),
        }

    def weight_shapes(self) -> Shapes:
        """Return the shape of each weight. A matrix is [outputs, inputs], but GPT-2's reversed."""
        shapes: Shapes = {self.embedding_name: (self.vocabulary, self.width)}
        if self.is_gpt2:
            shapes["transformer.wpe.weight"] = (self.max_positions, self.width)
        for layer in range(self.layers):
            block = self.block_name(layer)
            shapes |= {f"{block}.{name}": shape for name, shape in self._block_shapes().items()}
        shapes |= self._norm_shapes("transformer.ln_f" if self.is_gpt2 else "model.norm")
        return shapes | {self.output_name: (self.vocabulary, self.width)}

    def adapted_layers(self, targets: Sequence[str]) -> dict[str, Linear]:
        """Return the layers that `lora.targets` names, in every block, by their full names."""
        linears = self.block_linears()
        known = list(dict.fromkeys(name.rpartition(".")[2] for name in linears))
        if unknown := [target for target in targets if target not in known]:
            raise InputError(
                f"lora.targets: a {self.family} model has no {', '.join(unknown)}. "
                f"Its linear layers are {', '.join(known)}"
            )
        return {
            f"{self.block_name(layer)}.{name}": linear
            for layer in range(self.layers)
            for name, linear in linears.items()
            if not targets or name.rpartition(".")[2] in targets
        }

    def adapter_shapes(self, rank: int, targets: Sequence[str]) -> Shapes:
        """Return the shapes of LoRA's matrices, as PEFT lays them out. Rank 0 has none."""
        shapes: Shapes = {}
        for name, linear in self.adapted_layers(targets).items() if rank else ():
            shapes[f"{name}.lora_A.weight"] = (rank, linear.inputs)
            shapes[f"{name}.lora_B.weight"] = (linear.outputs, rank)
        return shapes

    def _block_shapes(self) -> Shapes:
        shapes: Shapes = {}
        for name, (inputs, outputs, has_bias) in self.block_linears().items():
            shapes[f"{name}.weight"] = (inputs, outputs) if self.is_gpt2 else (outputs, inputs)
            if has_bias:
                shapes[f"{name}.bias"] = (outputs,)
        norms = (
            ("ln_1", "ln_2") if self.is_gpt2 else ("input_layernorm", "post_attention_layernorm")
        )
        for norm in norms:
            shapes |= self._norm_shapes(norm)
        if self.family == "qwen3":
            shapes |= {f"self_attn.{x}_norm.weight": (self.head_size,) for x in "qk"}
        return shapes

    def _norm_shapes(self, name: str) -> Shapes:
        parts = ("weight", "bias") if self.is_gpt2 else ("weight",)
        return {f"{name}.{part}": (self.width,) for part in parts}


def llama_shaped(
    *, vocabulary: int, width: int, layers: int, heads: int, max_positions: int
) -> Architecture:
    """Return the architecture of a model that is trained from scratch."""
    return Architecture(
        family="llama",
        vocabulary=vocabulary,
        width=width,
        layers=layers,
        heads=heads,
        key_value_heads=heads,
        head_size=width // heads,
        # Three such matrices have as many parameters as the usual two of four times the width.
        mlp_width=-(-8 * width // (3 * 32)) * 32,
        max_positions=max_positions,
    )
