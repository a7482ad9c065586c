"""Runs the Keras optimiser that a user's `compile` gave, on a gradient that is already summed.

Inside a strategy Keras would clip each tower's gradient, and then sum again. So it is never told
of the towers: `apply` is traced once for each, with every variable standing for that tower's copy.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.distribute.distribute_lib import _get_default_strategy

from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Arrays
from gputui.engine.text import format_rate
from gputui.engine.training.config import COMPILED, OWN_RULES, TrainingConfig
from gputui.engine.training.tf.compiled_rate import CompiledRate
from gputui.engine.training.tf.host_copies import to_host
from gputui.engine.training.tf.weights import distinct

OVERRIDE_ADVICE = f"set optimizer.name to {OWN_RULES} to use gputui's own"


def optimizer_of(model: keras.Layer) -> keras.Optimizer | None:
    """Returns the optimiser that the network in an objective's model was compiled with, if any."""
    network = getattr(model, "network", model)
    optimizer = network.optimizer if getattr(network, "compiled", False) else None
    # The loss is scaled, for all towers at once, by `LossScale`.
    is_wrapped = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if optimizer and is_wrapped else optimizer


def build_if_chosen(
    strategy: tf.distribute.Strategy, model: keras.Layer, config: TrainingConfig
) -> "CompiledOptimizer | None":
    """Returns the model's own optimiser, ready for the towers, if the run uses that."""
    if config.optimizer.name != COMPILED:
        return None
    with strategy.scope():
        return CompiledOptimizer(model)


def describe_overrides(
    model: keras.Layer, used: "CompiledOptimizer | None", config: TrainingConfig
) -> list[str]:
    """Names what the config overrides, for a resume, by when the model may have been edited."""
    ours, given = config.optimizer, optimizer_of(model)
    if used and used.rate.peak != ours.lr:
        given, own = format_rate(ours.lr), format_rate(used.rate.peak)
        return [f"optimizer.lr={given} overrides compile's rate, {own}"]
    if given and not used:
        name = type(given).__name__
        return [f"the run keeps optimizer.name={ours.name}, so compile's {name} is ignored"]
    return []


class CompiledOptimizer:
    """Builds a model's compiled optimiser, names its variables, and applies it on one tower."""

    def __init__(self, model: keras.Layer) -> None:
        """Call this in the scope of the weights' strategy."""
        optimizer = optimizer_of(model)
        if optimizer is None:
            raise GputuiError(
                "optimizer.name is compiled, and the model has no optimiser: call "
                f"model.compile(optimizer=...), or in a new run {OVERRIDE_ADVICE}"
            )
        self._optimizer, self._weights = optimizer, list(model.trainable_weights)
        optimizer.loss_scale_factor = None  # the gradient arrives unscaled
        if not optimizer.built:  # a loaded model's is, and goes on from its state
            optimizer.build(self._weights)
            optimizer.built = True
        self.parts: list[keras.Optimizer] = list(getattr(optimizer, "optimizers", [optimizer]))
        """The optimisers that have a learning rate: those in a MultiOptimizer, or just the one."""
        self._all = list({id(each): each for each in (optimizer, *self.parts)}.values())
        for each in self._all:
            _refuse_untracked_state(each)
            each._distribution_strategy = _get_default_strategy()
        self.rate = CompiledRate(self.parts)
        self.count: tf.Variable = optimizer._iterations.value
        self.slots = self._name_slots()
        """The optimiser's variables, as CLASS/KIND/WEIGHT. The learning rate is not among them."""
        self._weight_copies = self._find_weight_copies()

    @property
    def momentum(self) -> float:
        """The share of an update that the next one repeats."""
        first = self.parts[0]
        value = getattr(first, "beta_1", getattr(first, "momentum", 0.0))
        return float(value) if isinstance(value, int | float) else 0.0

    def update(
        self,
        gradients: Sequence[tf.Tensor],
        factor: tf.Tensor,
        learning_rate: tf.Tensor,
        own: Callable[[tf.Variable], tf.Variable],
    ) -> None:
        """Applies `factor` times the gradients on one tower, whose variables `own` returns."""
        variables = [*self._weights, *self._optimizer.variables]
        with _standing_for(variables, own), self.rate.set_to(learning_rate):
            self._optimizer.apply([gradient * factor for gradient in gradients], self._weights)

    def averages(self) -> dict[int, keras.Variable]:
        """Returns the moving averages that `use_ema` keeps, by the id of their weight."""
        return {
            id(weight): average
            for part in self.parts
            if part.use_ema and part.built and int(to_host(part._iterations.value))
            for weight, average in zip(
                part._trainable_variables, part._model_variables_moving_average, strict=True
            )
            if average is not None
        }

    def follow_weights(self) -> None:
        """Renews the slots that start as copies of a weight, after `model.init_from` changed it."""
        for slot, weight in self._weight_copies:
            slot.assign(to_host(weight.value))

    def check_fits(self, saved: Arrays) -> None:
        """Raises GputuiError unless an optimiser like this one saved these slots.

        Layers may have been frozen or thawed since, so the weights that have slots may differ.
        """
        was, now = _kinds(saved), _kinds(self.slots)
        reshaped = [n for n, x in self.slots.items() if n in saved and saved[n].shape != x.shape]
        if was != now or reshaped:
            raise GputuiError(
                "the model's optimiser has changed, and its checkpoint no longer fits (it holds "
                f"the state of {was}, and compile now gives {now}"
                f"{', in other shapes' if reshaped else ''}). Undo the edit, or start a new run "
                "from these weights with model.init_from"
            )

    def _name_slots(self) -> dict[str, tf.Variable]:
        # Keras names a slot after its weight's path. The longest match is the right one.
        paths = sorted((w.path.replace("/", "_") + "_" for w in self._weights), key=len)[::-1]
        names, slots = [], []
        for each in self._all:
            for variable in each._variables:
                if variable is each._learning_rate:
                    continue
                path = next((path for path in paths if variable.name.startswith(path)), "")
                kind = re.sub(r"^variable_\d+$", "variable", variable.name.removeprefix(path))
                names.append(f"{type(each).__name__}/{kind}/{path[:-1] or 'all'}")
                slots.append(variable.value)
        return dict(zip(distinct(names), slots, strict=True))

    def _find_weight_copies(self) -> list[tuple[tf.Variable, keras.Variable]]:
        by_path = {weight.path.replace("/", "_"): weight for weight in self._weights}
        pairs = [(x, by_path.get(name.rpartition("/")[2])) for name, x in self.slots.items()]
        # Equal zeros say nothing, so a kind of slot counts only if it copies some other value.
        equal = {
            name: (slot, weight)
            for name, (slot, weight) in zip(self.slots, pairs, strict=True)
            if weight is not None and np.array_equal(to_host(slot), to_host(weight.value))
        }
        kinds = {_kind(name) for name, (slot, _) in equal.items() if np.ptp(to_host(slot))}
        return [pair for name, pair in equal.items() if _kind(name) in kinds]


def _kind(slot_name: str) -> str:
    return slot_name.rpartition("/")[0]


def _kinds(slots: Arrays | dict[str, tf.Variable]) -> str:
    """Describes named slots, as in "Adam with momentum, velocity"."""
    by_class: dict[str, list[str]] = {}
    for kind in sorted(set(map(_kind, slots))):
        optimizer, _, slot = kind.partition("/")
        by_class.setdefault(optimizer, []).extend([slot] if slot != "iteration" else [])
    return " and ".join(
        f"{name} with {', '.join(kinds)}" if kinds else name for name, kinds in by_class.items()
    )


def _refuse_untracked_state(optimizer: keras.Optimizer) -> None:
    for name, value in vars(optimizer).items():
        items = value.values() if isinstance(value, dict) else value
        leaves = items if isinstance(value, dict | list | tuple) else [value]
        if not name.startswith("_self_") and any(isinstance(x, tf.Variable) for x in leaves):
            raise GputuiError(
                f"the optimiser {type(optimizer).__name__} keeps a tf.Variable in {name}, which "
                "no checkpoint would hold: make it with add_variable"
            )


@contextlib.contextmanager
def _standing_for(
    variables: Sequence[keras.Variable], own: Callable[[tf.Variable], tf.Variable]
) -> Iterator[None]:
    """Makes each Keras variable stand for one tower's copy of it."""
    shared: list[tuple[Any, tf.Variable]] = [(each, each._value) for each in variables]
    try:
        for variable, value in shared:
            variable._value = own(value)
        yield
    finally:
        for variable, value in shared:
            variable._value = value
