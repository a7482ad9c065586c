"""What the agent needs to know of PyTorch's optimisers: whose steps count, and their rates."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from .pytorch_figures import Number, WeightSample, parameters, to_number

_PATIENCE = 200
"""How many steps the other optimisers may take while the counted one takes none."""
_MAX_NAMED = 8
_COUNT_THEIR_STEPS = {"Adadelta", "Adafactor", "Adagrad", "ASGD", "RMSprop", "Rprop"}
"""Besides these, so does every optimiser that has `betas`."""
_SHARDING_PACKAGES = {"deepspeed": "DeepSpeed", "fairscale": "FairScale", "megatron": "Megatron"}


class Tracked:
    """An optimiser that has stepped. This does not keep it alive."""

    def __init__(self, optimizer: Any, number: int, counted_steps: int) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.number = number
        self.parameter_ids = {id(parameter) for parameter in parameters(optimizer)}
        self.joined_at = counted_steps
        self.steps = 0
        self.first_figures: Any = None
        """Those of its first step, which is counted late if it turns out to begin a new phase."""
        self.sample: WeightSample | None = None

    @property
    def loss_name(self) -> str | None:
        return f"loss_{self.number}" if self.number <= _MAX_NAMED else None


class Optimizers:
    """Chooses the one optimiser whose steps are the run's steps.

    It is the first to step, until another replaces it. The choice depends only on the order of the
    steps, and not on when an optimiser is freed, so that all ranks make the same one.
    """

    def __init__(self) -> None:
        self.counted: Tracked | None = None
        self._tracked: weakref.WeakKeyDictionary[Any, Tracked] = weakref.WeakKeyDictionary()
        self._numbers = self._counted_steps = self._other_steps = 0

    def counted_optimizer(self) -> Any:
        return self.counted and self.counted.optimizer()

    def note_step(self, optimizer: Any) -> Tracked:
        """Note that an optimiser is about to step, which may make it the counted one."""
        tracked = self._tracked.get(optimizer) or self._track(optimizer)
        begins_phase = tracked.steps > 0 and tracked.joined_at == self._counted_steps
        if begins_phase or self._other_steps >= _PATIENCE:
            self.counted = tracked
        if not begins_phase:
            tracked.first_figures = None
        tracked.steps += 1
        if tracked is self.counted:
            self._counted_steps, self._other_steps = self._counted_steps + 1, 0
        else:
            self._other_steps += 1
        return tracked

    def _track(self, optimizer: Any) -> Tracked:
        tracked = Tracked(optimizer, self._numbers + 1, self._counted_steps)
        counted = self.counted
        for earlier in [*([counted] if counted else []), *self._tracked.values()]:
            if earlier.parameter_ids <= tracked.parameter_ids:  # it takes that one's place
                tracked.number = earlier.number
                break
        self._numbers = max(self._numbers, tracked.number)
        if counted is None or counted.number == tracked.number:
            self.counted = tracked
        self._tracked[optimizer] = tracked
        return tracked


class ScaledRates:
    """Multiplies learning rates for the length of one step, so that no scheduler notices."""

    def __init__(self) -> None:
        self._changes: list[tuple[dict[str, Any], Any, Any]] = []

    def apply(self, optimizer: Any, scale: float) -> Number | None:
        """Scale an optimiser's rates, and return the one in force for its first group."""
        groups = [group for group in optimizer.param_groups if group.get("lr") is not None]
        if scale != 1:
            # A wrapper may share its groups with an inner optimiser, or hand its rates down.
            done = {id(scaled) for _, _, scaled in self._changes}
            for group in groups:
                if id(rate := group["lr"]) not in done:
                    group["lr"] = rate * scale  # a tensor is replaced too, and never changed
                    self._changes.append((group, rate, group["lr"]))
        return to_number(groups[0]["lr"]) if groups else None

    def undo(self) -> None:
        while self._changes:
            group, rate, scaled = self._changes.pop()
            if group["lr"] is scaled:  # or else the optimiser has set a rate of its own
                group["lr"] = rate


def steps_taken(optimizer: Any) -> int | None:
    """Return the steps that an optimiser's state has counted, or None if it keeps no count."""
    holders = [*optimizer.state.values(), *optimizer.param_groups]
    counts = [one["step"] for one in holders if isinstance(one, dict) and "step" in one]
    if counts:
        return max(0, *(int(count) for count in counts))
    names = {kind.__name__ for kind in type(optimizer).__mro__}
    keeps_count = "betas" in optimizer.defaults or names & _COUNT_THEIR_STEPS
    return 0 if keeps_count and not any(optimizer.state.values()) else None


def sharded_by(optimizer: Any) -> str:
    """Return what has split an optimiser's weights or state among the ranks, if anything has."""
    signs: dict[str, Callable[[Any], bool]] = {
        "FSDP or DTensor": lambda p: hasattr(p, "placements") or hasattr(p, "local_shards"),
        "FSDP": lambda p: hasattr(p, "_fsdp_flattened") or hasattr(p, "_is_flat_param"),
        "DeepSpeed": lambda p: hasattr(p, "ds_id"),
    }
    for name, shows in signs.items():
        if any(map(shows, parameters(optimizer))):
            return name
    if hasattr(optimizer, "consolidate_state_dict"):
        return "ZeRO"
    # These give an ordinary optimiser a flat piece of the weights, and call its step themselves.
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _SHARDING_PACKAGES:
            return _SHARDING_PACKAGES[package]
        frame = frame.f_back
    return ""
