"""The config keys that all training tasks share."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import field

from gputui.engine.config.parsers import PATHS, RESOLVED_PATHS, Parser, absolute_path
from gputui.engine.config.schema import Config, DataConfig, Section, fixed, live, restart
from gputui.engine.errors import InputError
from gputui.engine.metric_names import split_direction
from gputui.engine.multihost.config import ClusterConfig
from gputui.engine.run_spec import RunSpec
from gputui.engine.text import format_rate, printable

BUILT_IN_MODELS = ("mlstm", "lstm", "gru", "transformer", "mlp", "cnn")

COMPILED = "compiled"
"""As `optimizer.name` or `schedule.name`, this means whatever a user's `model.compile` gave."""
OWN_RULES = "sgd, adam, adamw or muon"

SeqLength = Annotated[
    int, restart("bytes, tokens or frames of each row in a step", ge=1, le=2**16, sized=True)
]
"""The declaration of `train.seq_length`, for the tasks whose rows are sequences of one length."""


def _parse_model_name(value: Any, base: Path) -> str | None:
    if value in BUILT_IN_MODELS:
        return str(value)
    match = re.fullmatch(r"(.+\.py)(?::([^\W\d]\w*))?", str(value), re.IGNORECASE)
    if not match:
        return None
    return f"{absolute_path(match[1], base, resolve=True)}:{match[2] or 'build'}"


def _parse_weights_source(value: Any, base: Path) -> str | None:
    if not isinstance(value, str | Path | int):
        return None
    # The text is a run's name, unless it has a slash or there is a file of that name here.
    text = str(value)
    is_path = "/" in text or (text and (base / text.partition("@")[0]).exists())
    return absolute_path(text, base) if is_path else printable(text)


_MODEL_NAME = Parser(
    _parse_model_name, expects=f"one of {', '.join(BUILT_IN_MODELS)}, or file.py:function"
)
_WEIGHTS_SOURCE = Parser(_parse_weights_source, expects="text")


class TrainingDataConfig(DataConfig, frozen=True):
    """The `data` keys of all training: the files that are scored, and never trained on."""

    valid: Annotated[tuple[str, ...], live("files or folders to validate on", parser=PATHS)] = ()
    sets: Annotated[
        dict[str, tuple[str, ...]],
        live("a further set, scored each round but never judged", parser=PATHS),
    ] = field(default_factory=dict)

    @property
    def has_validation_files(self) -> bool:
        return bool(self.valid)


class TrainConfig(Section, frozen=True):
    """The `train` keys: the length of a run, its batches, and how towers compute."""

    steps: Annotated[int, live("steps in all; clears the other limits", ge=0, le=10**12)] | None = (
        None
    )
    epochs: (
        Annotated[int, live("epochs in all; clears the other limits", ge=0, le=10**6, sized=True)]
        | None
    ) = None
    minutes: (
        Annotated[
            float,
            live(
                "minutes in all, which the schedule follows; clears the other limits",
                ge=0.01,
                le=10**6,
            ),
        ]
        | None
    ) = None
    batch_size: Annotated[
        int, restart("rows in a step, over all towers", ge=1, le=2**16, sized=True)
    ] = 32
    accumulate: Annotated[
        int,
        restart("passes a tower splits its rows into, to save memory", ge=1, le=256, sized=True),
    ] = 1
    hooks: Annotated[
        tuple[str, ...],
        restart("Python files of functions to call in training", parser=RESOLVED_PATHS),
    ] = ()
    mode: Annotated[
        Literal["mirrored", "downpour"],
        fixed("towers step together, or each at its own pace", forkable=True),
    ] = "mirrored"
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"],
        restart("what towers compute in; weights stay float32", sized=True),
    ] = "float32"
    compile: Annotated[
        bool, restart("compile each tower's pass and update with XLA", sized=True)
    ] = False
    compile_update: Annotated[
        bool, restart("compile the norm, clipping and update even without compile", sized=True)
    ] = False
    deterministic: Annotated[bool, restart("repeatable GPU kernels and no TF32; slower")] = False

    @property
    def update_is_compiled(self) -> bool:
        return self.compile or self.compile_update


class DownpourConfig(Section, frozen=True):
    """The `downpour` keys: how asynchronous learners share the weights."""

    max_staleness: Annotated[
        int, live("most updates between a learner's weights and its own update", ge=0, le=4096)
    ] = 32
    damping: Annotated[
        float, live("an update's rate is divided by (1 + staleness) to this power", ge=0, le=2)
    ] = 1.0
    timeout: Annotated[
        float, live("seconds before a silent learner's work goes to the others", ge=0.1)
    ] = 120.0
    average_from: Annotated[
        int, restart("judge and export the mean of the weights from this step on; 0 is off", ge=0)
    ] = 0


class ModelConfig(Section, frozen=True):
    """The `model` keys: which model is trained, and its size."""

    name: Annotated[
        str,
        fixed(
            "mlstm, lstm, gru, transformer, mlp, or your own file.py:function",
            sized=True,
            parser=_MODEL_NAME,
        ),
    ] = "mlstm"
    init_from: Annotated[
        str,
        fixed(
            "first weights: RUN, RUN@CKPT, .npz, .safetensors, .keras or .weights.h5",
            parser=_WEIGHTS_SOURCE,
        ),
    ] = ""
    init_partial: Annotated[bool, fixed("take those of them that fit, and not all or none")] = False
    training: Annotated[
        bool, restart("false trains with dropout and batch normalisation as they are in validation")
    ] = True
    width: Annotated[int, fixed("units in a layer", ge=2, le=2**14, sized=True)] = 128
    layers: Annotated[int, fixed("depth", ge=1, le=128, sized=True)] = 1
    embedding: Annotated[
        int, fixed("recurrent models: a token's vector", ge=1, le=2**14, sized=True)
    ] = 64
    heads: Annotated[int, fixed("transformer: attention heads", ge=1, le=256, sized=True)] = 4
    dropout: Annotated[
        float, restart("share of units dropped in training", ge=0, lt=1, sized=True)
    ] = 0.0

    @property
    def own(self) -> tuple[str, str] | None:
        """The file and the function that build the model, or None for a built-in model."""
        file, _, function = self.name.rpartition(":")
        return (file, function) if file else None


class OptimizerConfig(Section, frozen=True):
    """The `optimizer` keys: the update rule and the learning rate."""

    name: Annotated[
        Literal["sgd", "adam", "adamw", "muon", "compiled"],
        fixed("the update rule; compiled is that of your model's compile", sized=True),
    ] = "adamw"
    lr: Annotated[
        float, live("peak learning rate; setting it undoes the gate's halvings", ge=0, sized=True)
    ] = 3e-3
    min_lr: Annotated[float, live("the rate never falls below this", ge=0)] = 0.0
    clip_norm: Annotated[float, live("limit on the gradient's norm; 0 is none", ge=0)] = 1.0
    momentum: Annotated[float, fixed("sgd: momentum", ge=0, lt=1)] = 0.9
    beta1: Annotated[float, restart("all but sgd: decay of the mean", ge=0, lt=1, sized=True)] = 0.9
    beta2: Annotated[float, restart("all but sgd: decay of the variance", ge=0, lt=1)] = 0.99
    weight_decay: Annotated[
        float, restart("adamw, muon: decay of the matrices", ge=0, sized=True)
    ] = 0.1


class ScheduleConfig(Section, frozen=True):
    """The `schedule` keys: how the learning rate changes during a run."""

    name: Annotated[
        Literal["constant", "linear", "cosine", "step", "exponential", "noam", "compiled"],
        live("how the rate falls after warm-up; compiled is as in your model's compile"),
    ] = "linear"
    warmup: Annotated[
        int, live("steps over which the rate rises; for noam, units", ge=0, sized=True)
    ] = 0
    hold: Annotated[
        float,
        live("linear, cosine: share of the length before the fall begins", ge=0, lt=1, sized=True),
    ] = 0.0
    floor: Annotated[
        float, live("where the fall ends, as a share of the peak", ge=0, le=1, sized=True)
    ] = 0.02
    length: Annotated[
        int,
        fixed("linear, cosine: the step at which the fall ends", forkable=True, ge=0, sized=True),
    ] = 0
    fit: Annotated[
        bool, live("linear, cosine: the fall ends at the run's limit, wherever that is moved")
    ] = False
    unit: Annotated[
        Literal["auto", "epoch", "update"],
        live("what step, exponential and noam count; auto is epochs, but updates for noam"),
    ] = "auto"
    start: Annotated[int, live("units that pass before they begin", ge=0)] = 0
    every: Annotated[int, live("units between two of their changes", ge=1)] = 1
    gamma: Annotated[float, live("step: each change multiplies by this", ge=0, le=1)] = 0.9
    base: Annotated[float, live("exponential: what a half-life leaves", ge=0, le=1)] = 0.5
    half_life: Annotated[int, live("exponential: in units", ge=1)] = 5


_RULE_KEYS = ("momentum", "beta1", "beta2", "weight_decay")
_FINITE_KEYS, _COUNTING_KEYS = (
    ("hold", "floor", "length", "fit"),
    ("floor", "unit", "start", "every"),
)
_SCHEDULE_KEYS = {
    "linear": _FINITE_KEYS,
    "cosine": _FINITE_KEYS,
    "step": (*_COUNTING_KEYS, "gamma"),
    "exponential": (*_COUNTING_KEYS, "base", "half_life"),
    "noam": _COUNTING_KEYS,
}
"""The keys that each schedule reads, beside `name` and `warmup`."""


class GateConfig(Section, frozen=True):
    """The `gate` keys: what a validation result leads to."""

    policy: Annotated[
        Literal["halving", "newbob", "off"], live("what a round without gain leads to")
    ] = "halving"
    metric: Annotated[
        str,
        live(
            "what rounds are judged on: the loss or any other metric of validation, such as "
            "accuracy, auc or bleu, as NAME, max:NAME or min:NAME"
        ),
    ] = "loss"
    patience: Annotated[
        int, live("stop after this many rounds in a row without gain; 0 is never", ge=0, sized=True)
    ] = 5
    min_rounds: Annotated[int, live("never stop early before this round", ge=0)] = 0
    max_rounds: Annotated[int, live("stop after this round; 0 is no limit", ge=0)] = 0
    halve_below: Annotated[
        float, live("newbob: halve every round once the relative gain is under this", ge=0)
    ] = 0.01
    stop_below: Annotated[float, live("newbob: then stop once it is under this", ge=0)] = 0.001
    recoveries: Annotated[
        int, live("non-finite losses to recover from between two gains", ge=0)
    ] = 5

    @property
    def metric_name(self) -> str:
        """`metric`, without any `max:` or `min:`."""
        return split_direction(self.metric)[0]


class GuardConfig(Section, frozen=True):
    """The `guard` keys: what a spike in the training loss leads to."""

    policy: Annotated[
        Literal["off", "warn", "rollback"],
        live("what a loss spike or a non-finite value leads to; new runs warn", sized=True),
    ] = "off"


class ValidConfig(Section, frozen=True):
    """The `valid` keys: what is held out, and how often it is scored."""

    fraction: Annotated[
        float,
        fixed("share of the data held out; 0 is none", ge=0, lt=1, sized=True),
    ] = 0.1
    every: Annotated[int, live("steps in a round; 0 counts in epochs", ge=0, sized=True)] = 0
    epochs: Annotated[
        int,
        live("epochs in a round, where valid.every is 0; 0 suits train.minutes", ge=0, sized=True),
    ] = 1
    rounds: Annotated[
        int, live("rounds in the whole run, in place of valid.every and valid.epochs", ge=0)
    ] = 0
    start: Annotated[int, live("the first epoch in which rounds are judged", ge=1)] = 1
    batches: Annotated[int, live("most batches of a set scored each round; 0 is all", ge=0)] = 0

    @property
    def follows_budget(self) -> bool:
        """Whether the length of a round is left to the plan for `train.minutes`."""
        return not (self.every or self.epochs or self.rounds)


class TrainingConfig(Config, frozen=True):
    """The config of any training run. Each training task extends it with keys of its own."""

    data: TrainingDataConfig = field(default_factory=TrainingDataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    downpour: DownpourConfig = field(default_factory=DownpourConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    gate: GateConfig = field(default_factory=GateConfig)
    guard: GuardConfig = field(default_factory=GuardConfig)
    valid: ValidConfig = field(default_factory=ValidConfig)

    def check(self) -> None:
        model = self.model
        if self.gate.metric == "max:loss":
            raise InputError("gate.metric=max:loss would keep the worst round: use loss")
        if model.name == "transformer" and model.width % (2 * model.heads):
            raise InputError(
                f"model.width ({model.width}) must be a multiple of twice model.heads "
                f"({model.heads})"
            )
        if self.optimizer.name == COMPILED:
            if not model.own:
                raise InputError("a compiled optimiser or schedule needs your own model.name")
            if self.downpour.average_from and self.train.mode == "downpour":
                raise InputError(
                    "downpour.average_from does not work with a compiled optimiser: give that "
                    f"use_ema=True, or set optimizer.name to {OWN_RULES}"
                )
        elif self.schedule.name == COMPILED:
            raise InputError(
                f"schedule.name=compiled needs compile's optimiser, not {self.optimizer.name}"
            )

    def check_given(self, names: Collection[str]) -> None:
        if self.optimizer.name == COMPILED:
            self._refuse_idle_keys(names)
        idle = [key for key in ("valid.every", "valid.epochs") if key in names]
        if idle and self.valid.rounds and "valid.rounds" not in names:
            raise InputError(f"{idle[0]} would have no effect: set valid.rounds=0 with it")
        self._check_budget(names)
        peak, least = self.optimizer.lr, self.optimizer.min_lr
        if least > peak and ("optimizer.lr" in names or "optimizer.min_lr" in names):
            raise InputError(
                f"optimizer.min_lr ({format_rate(least)}) is above optimizer.lr "
                f"({format_rate(peak)}), so the learning rate would always be "
                f"{format_rate(least)}: lower optimizer.min_lr, or raise optimizer.lr"
            )

    def _check_budget(self, names: Collection[str]) -> None:
        """Raise InputError for keys that need `train.minutes`, or that it would override."""
        if all(f"schedule.{key}" in names for key in self.schedule.__struct_fields__):
            return  # a run's config.toml has every key, and may start another run
        if self.train.minutes is None:
            if "valid.epochs" in names and self.valid.follows_budget:
                raise InputError("valid.epochs must be 1 or more, unless train.minutes is set")
        elif "schedule.length" in names or ("schedule.fit" in names and not self.schedule.fit):
            key = "schedule.length" if "schedule.length" in names else "schedule.fit=false"
            raise InputError(f"{key} would have no effect, as the schedule follows train.minutes")

    def _refuse_idle_keys(self, names: Collection[str]) -> None:
        """Raise InputError for keys that could have no effect on a compiled optimiser."""
        schedule = self.schedule.name
        read = ("name", "warmup", *_SCHEDULE_KEYS.get(schedule, ()))
        rule_keys = [f"optimizer.{key}" for key in _RULE_KEYS]
        unread = [f"schedule.{key}" for key in self.schedule.__struct_fields__ if key not in read]
        if all(key in names for key in rule_keys + unread):
            return  # a run's config.toml has every key, and may start another run
        if idle := [key for key in rule_keys if key in names]:
            raise InputError(
                f"{', '.join(idle)} would have no effect on the optimiser of the model's compile: "
                f"change it there, or start a run with optimizer.name set to {OWN_RULES}"
            )
        if idle := [key for key in unread if key in names]:
            raise InputError(
                f"{', '.join(idle)} would have no effect, as schedule.name is {schedule}: set "
                "that too, to replace the schedule of the model's compile"
            )

    @property
    def has_small_operations(self) -> bool:
        """Whether the model's operations are too small to gain from being split over threads."""
        return False

    def describe_batch(self) -> tuple[str, str]:
        """Return a batch's size in words and the keys that lower it, for out-of-memory advice."""
        return f"{self.train.batch_size} rows", "train.batch_size"


TrainingRun = RunSpec[TrainingConfig]
"""The spec of a run of any training task."""
