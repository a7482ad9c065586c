"""`Decoder`: a causal Transformer that holds its weights under the names that transformers uses.

KerasHub's backbones take only a padding mask, so packed examples would attend to each other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from gputui.engine.tasks.tokens.architecture import Architecture
from gputui.engine.tasks.tokens.blocks import Block, Context, KeysAndValues, context_of
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import layers
from gputui.engine.training.tf.weights import ExternalWeights

NamedArrays = Iterable[tuple[str, NDArray[Any]]]

_INITIAL_DEVIATION = 0.02
_RESIDUAL_OUTPUTS = ("o_proj.weight", "down_proj.weight")


class Decoder(keras.Layer):
    """Turns tokens into features. With LoRA only the adapter is trained, and saved."""

    def __init__(
        self, architecture: Architecture, config: TokenConfig, pretrained: NamedArrays | None
    ) -> None:
        """Without `pretrained` weights, it starts from random ones."""
        super().__init__(name="model")
        self.architecture = architecture
        self._lora_scale = config.lora.scale if config.lora.rank else 0.0
        self._recompute = config.train.recompute
        self._dropout = config.model.dropout
        self._seeds = keras.random.SeedGenerator(config.seed) if self._dropout else None
        self._by_name: dict[str, keras.Variable] = {}
        random = np.random.default_rng(config.seed)
        trained = pretrained or _random_weights(architecture, random)
        if config.lora.rank:
            self.base = ExternalWeights(name="base")
            self._add(self.base, trained, self.compute_dtype)
            trained = _new_adapter(architecture, config, random)
        self._add(self, trained, "float32")
        self.built = True

    def _add(self, owner: keras.Layer, arrays: NamedArrays, dtype: str) -> None:
        for name, array in arrays:
            value = array.astype(tf.as_dtype(dtype).as_numpy_dtype, copy=False)
            self._by_name[name] = owner.add_weight(
                name=name,
                shape=value.shape,
                dtype=dtype,
                initializer=lambda shape, dtype, value=value: tf.constant(value),
                trainable=owner is self,
                autocast=False,
            )

    @property
    def output_table(self) -> keras.Variable:
        """[vocabulary, width]: the logits are the features' products with its rows."""
        return self._by_name[self.architecture.output_name]

    def features(
        self, ids: Tensor, positions: Tensor, shared: Tensor = (0,), training: bool = False
    ) -> Tensor:
        """Return the [rows, time, width] features of packed examples, after the last norm."""
        context = context_of(self.architecture, positions, shared, 0, self.compute_dtype)
        x = self._embed(ids, positions)
        for layer in range(self.architecture.layers):
            weights = self._tensors(self.architecture.block_name(layer))
            seeds = [self._seeds.next() for _ in range(2)] if training and self._seeds else []
            run = partial(self._run_block, context, seeds)
            if self._recompute and training:
                x = self._recomputed(run, x, weights)
            else:
                x = run(x, weights)
        return ops.reshape(self._last_norm(x), (*ops.shape(ids), self.architecture.width))

    def next_logits(
        self, ids: Tensor, cache: Sequence[KeysAndValues], adapter_share: Tensor
    ) -> tuple[Tensor, list[KeysAndValues]]:
        """Read the [time] tokens that follow those in `cache`, and return the next one's logits.

        An `adapter_share` of 0 gives the base's logits, and 1 the tuned model's.
        """
        past = ops.shape(cache[0][0])[2]
        positions = ops.cast(past + ops.arange(ops.shape(ids)[0], dtype="int32"), "int64")[None]
        context = context_of(self.architecture, positions, (0,), past, self.compute_dtype)
        scale = ops.cast(adapter_share * self._lora_scale, self.compute_dtype)
        x, extended = self._embed(ids[None], positions), []
        for layer, cached in enumerate(cache):
            weights = self._tensors(self.architecture.block_name(layer))
            block = Block(self.architecture, weights, scale)
            attended, keys_and_values = block.attend(x, context, cached)
            x += attended
            x += block.feed_forward(x)
            extended.append(keys_and_values)
        table = ops.cast(self.output_table.value, self.compute_dtype)
        logits = ops.matmul(self._last_norm(x[-1:]), ops.transpose(table))
        return ops.cast(logits[0], "float32"), extended

    def _run_block(
        self, context: Context, seeds: list[Tensor], x: Tensor, weights: Mapping[str, Tensor]
    ) -> Tensor:
        def drop(added: Tensor, index: int) -> Tensor:
            if not seeds:
                return added
            return tf.nn.experimental.stateless_dropout(added, self._dropout, seeds[index])

        block = Block(self.architecture, weights, self._lora_scale)
        x += drop(block.attend(x, context)[0], 0)
        return x + drop(block.feed_forward(x), 1)

    def _recomputed(self, run: Any, x: Tensor, weights: dict[str, Tensor]) -> Tensor:
        """Call `run(x, weights)`, keeping only `x` for the backward pass."""
        # Every argument gets a gradient, so frozen weights are kept out of them.
        names = [name for name in weights if "lora_" in name] or list(weights)

        def run_on(x: Tensor, *trained: Tensor) -> Tensor:
            return run(x, weights | dict(zip(names, trained, strict=True)))

        return tf.recompute_grad(run_on)(x, *(weights[name] for name in names))

    def _embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        x = layers.look_up(self._by_name[self.architecture.embedding_name].value, ids)
        if self.architecture.is_gpt2:
            x += layers.look_up(self._by_name["transformer.wpe.weight"].value, positions)
        return ops.cast(ops.reshape(x, (-1, self.architecture.width)), self.compute_dtype)

    def _last_norm(self, x: Tensor) -> Tensor:
        name = "transformer.ln_f" if self.architecture.is_gpt2 else "model.norm"
        weights = {f"{name}.{part}": tensor for part, tensor in self._tensors(name).items()}
        return Block(self.architecture, weights, 0.0).norm(name, x)

    def _tensors(self, module: str) -> dict[str, Tensor]:
        """Read a module's weights in the type that is computed in, by their names within it."""
        prefix = f"{module}."
        return {
            name.removeprefix(prefix): tf.cast(tf.convert_to_tensor(w.value), self.compute_dtype)
            for name, w in self._by_name.items()
            if name.startswith(prefix)
        }


def _random_weights(
    architecture: Architecture, random: np.random.Generator
) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, shape in architecture.weight_shapes().items():
        if len(shape) == 1:  # a norm's gain
            yield name, np.ones(shape, np.float32)
            continue
        # Every block adds twice to the same stream, whose size should not grow with the depth.
        additions = 2 * architecture.layers if name.endswith(_RESIDUAL_OUTPUTS) else 1
        yield name, random.standard_normal(shape, np.float32) * _INITIAL_DEVIATION / additions**0.5


def _new_adapter(
    architecture: Architecture, config: TokenConfig, random: np.random.Generator
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Start as PEFT does: B is zero, so the model computes just what its base does."""
    for name, shape in architecture.adapter_shapes(config.lora.rank, config.lora.targets).items():
        bound = shape[1] ** -0.5 if "lora_A" in name else 0.0
        yield name, random.uniform(-bound, bound, shape)
