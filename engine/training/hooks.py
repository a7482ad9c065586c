"""The seven points at which a user's functions are called."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gputui.engine.events import Logged
from gputui.engine.io.user_code import HOOKS
from gputui.engine.training import user_modules
from gputui.engine.training.config import TrainingConfig, TrainingRun
from gputui.engine.training.protocols import Batch, Batches

MAX_METRICS = 64


def check_metric_name(name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[^\W\d][\w ./@-]{0,39}", name)):
        raise ValueError(
            f"{name!r} cannot name a metric: use up to 40 letters, digits, spaces or _ . / @ -, "
            "starting with a letter"
        )
    return name


class HookContext:
    """What a hook is given. It is one object, kept up to date."""

    def __init__(self, model: Any, config: TrainingConfig) -> None:
        self.model = model
        self.config = config
        self.step = 0
        self.epoch = 1
        self.training = True
        self.set = "train"
        self.position = 0
        self.loss: float | None = None
        self._plan: Batches | None = None
        self._logged: dict[str, list[float]] = defaultdict(list)
        self._names: set[str] = set()
        self._stop: str | None = None

    @property
    def batch(self) -> Batch | None:
        return None if self._plan is None else self._plan[self.position]

    def log(self, name: str, value: Any) -> None:
        self._names.add(check_metric_name(name))
        if len(self._names) > MAX_METRICS:
            raise ValueError(f"hooks may log up to {MAX_METRICS} different metrics")
        self._logged[name].append(float(value))

    def stop(self, reason: str = "") -> None:
        self._stop = f"stopped by a hook: {reason}"[:300].removesuffix(": ")


class Hooks:
    def __init__(self, spec: TrainingRun, model: Any) -> None:
        modules = [user_modules.load(file, spec.code) for file in spec.config.train.hooks]
        self._functions: dict[str, list[Callable[[HookContext], object]]] = {
            name: [getattr(module, name) for module in modules if hasattr(module, name)]
            for name in HOOKS
        }
        self.moment = HookContext(model, spec.config)

    def __contains__(self, name: str) -> bool:
        return bool(self._functions[name])

    @property
    def stop_reason(self) -> str | None:
        return self.moment._stop

    def enter(self, name: str, position: int = 0, *, training: bool) -> None:
        """From now on the data set is `train`, `valid` or a named one."""
        self.moment.set, self.moment.position, self.moment.training = name, position, training

    def call(self, name: str, loss: float | None = None, plan: Batches | None = None) -> None:
        """`plan` has the batch in hand, if there is one."""
        for function in self._functions[name]:
            self.moment.loss, self.moment._plan = loss, plan
            function(self.moment)

    def report(self, step: int) -> Logged | None:
        logged, self.moment._logged = self.moment._logged, defaultdict(list)
        means = {name: sum(values) / len(values) for name, values in logged.items()}
        finite = {name: mean if math.isfinite(mean) else None for name, mean in means.items()}
        return Logged(step=step, metrics=finite) if logged else None
