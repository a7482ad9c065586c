"""Sizes the defaults of a language model on tokens to its data, its base and its device."""

import math

from msgspec.structs import replace

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens import memory, recipes
from gputui.engine.tasks.tokens.architecture import Architecture
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data.record import TokenData
from gputui.engine.tasks.tokens.recipes import Recipe
from gputui.engine.training import footprint, memory_fit, sizing
from gputui.engine.training.footprint import Workload
from gputui.engine.training.sizing import GpuLimits

_MIN_ROWS = 4
_MIN_TEXT_ROW = 32
"""The shortest rows that a small text is cut into, to give an epoch enough steps."""
_ROW_MULTIPLE = 32
_MIN_STEPS = 100
"""Small data is repeated for up to `_MAX_REPEATS` epochs to give this many steps."""
_MAX_REPEATS = 10
_MIN_ROUNDS = 6
_LORA_KEYS = ("lora.rank", "lora.alpha", "lora.targets")


def size_config(user_values: Values, data: TokenData, gpu: GpuLimits | None) -> TokenConfig:
    """Make a run's config from the user's values, with sized defaults for the other keys."""
    values = data.sized_values | keys.merge(user_values)
    default, tokens = values.setdefault, data.train.tokens
    preset = default("train.preset", "standard")
    if data.base:
        _take_shape(values, data.base.architecture)
        _size_adapter(values)
        recipe = recipes.fine_tuning(tokens, preset, on_gpu=gpu is not None)
    else:
        recipe = recipes.from_scratch(tokens, preset, on_gpu=gpu is not None)
        _size_new_model(values, recipe, gpu)

    if values.get("data.valid"):
        values["valid.fraction"] = 0.0
    fraction = default("valid.fraction", min(0.1, float(f"{recipe.validation / tokens:.1e}")))
    step_tokens = _size_batch(values, data, recipe, int(tokens * (1 - fraction)))
    _size_optimizer(values, data, gpu)
    default("sample.length", 128 if gpu else 32 if data.base else 64)
    _fit_to_device(values, data, gpu)

    config = keys.build(TokenConfig, values)
    updates = max(data.updates(config), 1)
    epochs = max(recipe.epochs, min(math.ceil(_MIN_STEPS / updates), _MAX_REPEATS))
    sizing.set_limit_and_rounds(
        values,
        updates,
        epochs=epochs,
        max_steps=int(recipe.training) // step_tokens,
        round_steps=min(recipe.round / step_tokens, epochs * updates / _MIN_ROUNDS),
        scored_batches=sizing.count_scored(values, data.scored_batches(config)),
        warmup=100 if data.base else 200,
        min_rounds=_MIN_ROUNDS,
    )
    return keys.build(TokenConfig, values)


def _take_shape(values: Values, base: Architecture) -> None:
    """Store the base's shape. Keys that agree with it pass, as in another run's config.toml."""
    shape = {"name": "transformer", "width": base.width, "layers": base.layers, "heads": base.heads}
    for name, value in shape.items():
        if (given := values.setdefault(f"model.{name}", value)) != value:
            raise InputError(
                f"model.{name}={given} cannot be used with a base, which decides the model: "
                f"its model.{name} is {value}"
            )


def _size_adapter(values: Values) -> None:
    rank = values.setdefault("lora.rank", memory.DEFAULT_RANK)
    if not rank:
        _refuse_lora_keys(values, "lora.rank=0 trains all weights and no adapter")
    elif not values.setdefault("lora.alpha", 2.0 * rank):
        raise InputError("lora.alpha=0 would give the adapter no effect: twice lora.rank is usual")


def _refuse_lora_keys(values: Values, reason: str) -> None:
    if given := [name for name in _LORA_KEYS if values.get(name)]:
        raise InputError(f"{reason}, so the run has no use for {', '.join(given)}")
    values["lora.alpha"] = 0.0


def _size_new_model(values: Values, recipe: Recipe, gpu: GpuLimits | None) -> None:
    _refuse_lora_keys(values, "LoRA adapts a pretrained model, and no --base is given")
    default = values.setdefault
    if (name := default("model.name", "transformer")) != "transformer":
        raise InputError(
            f"model.name={name} reads bytes, and a model on tokens is always a transformer: "
            "leave out model.name or tokenizer.name"
        )
    width = default("model.width", recipe.width)
    default("model.layers", recipe.layers)
    default("model.heads", sizing.heads(width, 64 if gpu else 32))
    default("model.dropout", recipe.dropout)


def _size_batch(values: Values, data: TokenData, recipe: Recipe, tokens: int) -> int:
    """Choose the rows and their length for that many training tokens. Return a step's tokens."""
    most = min(recipe.step, tokens // sizing.MIN_UPDATES)
    if data.train.is_continuous:
        length = min(recipe.row, max(_power_of_two(most // _MIN_ROWS), _MIN_TEXT_ROW))
    else:
        length = _length_for_examples(data, recipe)
    limit = data.base.architecture.max_positions if data.base else math.inf
    length = values.setdefault("train.seq_length", min(length, limit))
    data.check_length(length)
    rows = values.setdefault("train.batch_size", max(_power_of_two(most // length), _MIN_ROWS))
    return int(rows * length)


def _length_for_examples(data: TokenData, recipe: Recipe) -> int:
    """Choose rows that hold every example, unless a few long ones would make all rows dear."""
    longest = min(data.train.length_quantile(1.0), 2 * data.train.length_quantile(0.99))
    # Rows of several examples leave less padding.
    shared = data.train.shared_prefix
    packed = shared + min(4 * (data.train.length_quantile(0.5) - shared), recipe.row)
    length = math.ceil(max(longest, packed, 1) / _ROW_MULTIPLE) * _ROW_MULTIPLE
    return min(length, recipe.longest_row)


def _power_of_two(number: int) -> int:
    """Round down to a power of two, but not below 1."""
    return 1 << max(number.bit_length() - 1, 0)


def _size_optimizer(values: Values, data: TokenData, gpu: GpuLimits | None) -> None:
    default = values.setdefault
    optimizer = default("optimizer.name", "adamw" if gpu or data.base else "muon")
    if data.base:
        learning_rate = 2e-4 if values["lora.rank"] else 2e-5
        default("optimizer.weight_decay", 0.0)
        # Packed rows make for few steps, so most of them are taken at the full rate.
        default("schedule.hold", 0.7)
    else:
        at_192 = 4e-3 if optimizer == "muon" else 3e-3
        learning_rate = at_192 * min(192 / values["model.width"], 1.3)
        if optimizer == "muon":
            default("schedule.hold", 0.3)
    # Plain gradients are far smaller than the normalised steps of the other optimisers.
    default("optimizer.lr", float(f"{learning_rate * (50 if optimizer == 'sgd' else 1):.1e}"))


def _fit_to_device(values: Values, data: TokenData, gpu: GpuLimits | None) -> None:
    """Choose the passes, and recomputation only if they are not enough, since it costs time."""

    def workload_of(config: TokenConfig) -> Workload:
        return memory.workload(config, data.architecture(config))

    if gpu:
        sizing.set_precision_and_compilation(values, gpu)
    # On the CPU, half of the machine is left to whatever else it does.
    towers, room = (gpu.towers, gpu.memory) if gpu else (1, memory_fit.machine_memory() // 2)
    if not room:
        return

    def fitted(config: TokenConfig) -> TokenConfig:
        passes = values.get("train.accumulate") or sizing.passes_within(
            config, workload_of(config), towers, room
        )
        return replace(config, train=replace(config.train, accumulate=passes))

    config = fitted(keys.build(TokenConfig, values))
    needs = footprint.estimate(config, workload_of(config), towers).total
    if values.setdefault("train.recompute", needs > memory_fit.budget(room)):
        config = fitted(keys.build(TokenConfig, values))
    values["train.accumulate"] = config.train.accumulate
