"""Works out a step's loss, as the script defines it, from the tensors given to `backward`.

A step may have several of those. Calls from different lines are terms of one loss, and add up.
Calls from one line are micro-batches, which add up if the script has divided each by their count,
and are averaged if it has not.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .pytorch_figures import Number, to_number
from .pytorch_hooks import Call

_LIBRARIES = {"torch", "accelerate", "deepspeed", "lightning", "lightning_fabric", __package__}
"""Packages that call `backward` on behalf of the script."""
_MAX_SITES, _MAX_OWNERS, _MAX_FACTORS = 64, 16, 4


class _Term:
    """The losses that one line of the script has given to `backward` for one step."""

    def __init__(self, operation: str) -> None:
        self.operation = operation
        self.total: Number = 0.0
        self.count = 0
        self.weights = [0.0] * _MAX_FACTORS
        """The sums of the losses' last constant factor, of their last two together, and so on."""
        self.divisor: Any = None
        """A tensor by which all were divided, such as the whole batch's count of tokens."""

    def add(self, value: Number, factors: list[float], divisor: Any) -> None:
        self.total = self.total + value if self.count else value
        weight = 1.0
        for index, factor in enumerate(factors):
            weight *= factor
            self.weights[index] += weight
        if not self.count:
            self.divisor = divisor
        elif divisor is not self.divisor:
            self.divisor = None
        self.count += 1

    def absorb(self, other: _Term) -> None:
        self.total, self.count = self.total + other.total, self.count + other.count
        self.weights = [weight + other.weights[i] for i, weight in enumerate(self.weights)]
        if other.divisor is not self.divisor:
            self.divisor = None


class Losses:
    """The losses since each optimiser's last step. Its memory is bounded, should none step."""

    def __init__(self, torch: Any) -> None:
        self.are_normalised, self.sum_factor = False, 1.0
        self._torch = torch
        self._scale: Any = None
        self._terms: dict[Any, _Term] = {}
        self._by_owner: dict[int, dict[Any, _Term]] = {}
        """The terms that followed each `zero_grad`, by the identity of what was zeroed."""
        self._zeroed: int | None = None
        self._fractions: dict[Any, tuple[int, float]] = {}
        """For each line that divides by a count: which of its weights shows that, and 1/count."""

    def observe_scale(self, call: Call) -> Iterator[None]:
        yield
        scaler = call.args[0]
        if scaler.is_enabled():
            self._scale = scaler._scale

    def observe_scaler_update(self, call: Call) -> Iterator[None]:
        self._scale = None
        yield

    def observe_zero_grad(self, call: Call) -> Iterator[None]:
        self._zeroed = id(call.args[0])
        yield

    def add(self, loss: Any, gradient: Any, position: int) -> None:
        """Note one of the scalars given to `backward`, and its weight if it is given one."""
        value = to_number(loss)
        if value is None:
            return
        if self._zeroed is not None:
            if len(self._by_owner) >= _MAX_OWNERS:
                self._by_owner.clear()
            self._terms = self._by_owner[self._zeroed] = {}
            self._zeroed = None
        line, through_deepspeed = _call_site()
        site = line, position
        operation, factors, divisor = self._read_graph(loss.grad_fn)
        if self._scale is not None:
            value = value / to_number(self._scale, beside=loss)
        elif through_deepspeed and factors and factors[0] > 1:  # its own loss scale
            value = value / factors.pop(0)
        if gradient is not None and (weight := to_number(gradient)) is not None:
            value = value * weight
        if site not in self._terms:
            if len(self._terms) >= _MAX_SITES:
                self._terms.clear()
            self._terms[site] = _Term(operation)
        self._terms[site].add(value, factors, divisor)

    def take(self, optimizer: Any) -> Number | None:
        """Return the loss that an optimiser's step is for, if one was seen, and forget it."""
        terms = self._by_owner.pop(id(optimizer), None) or self._terms
        if not terms:
            return None
        if self.are_normalised:
            parts = [term.total * self.sum_factor for term in terms.values()]
        else:
            parts = [self._combine(site, term) for site, term in _merge_branches(terms).items()]
        terms.clear()
        return sum(parts[1:], parts[0])

    def _combine(self, site: Any, term: _Term) -> Number:
        if term.count > 1:
            for index, weight in enumerate(term.weights):
                if math.isclose(weight, 1, rel_tol=1e-4) and len(self._fractions) <= _MAX_SITES:
                    self._fractions[site] = index, weight / term.count
                    return term.total
        if site in self._fractions:  # the last step of an epoch may have fewer micro-batches
            index, fraction = self._fractions[site]
            if math.isclose(term.weights[index], fraction * term.count, rel_tol=1e-4):
                return term.total / term.weights[index]
        if term.count == 1 or term.divisor is not None:
            return term.total
        return term.total / term.count

    def _read_graph(self, node: Any) -> tuple[str, list[float], Any]:
        """Return what made a loss, the constants that then scaled it, and any tensor divisor."""
        factors: list[float] = []
        divisor, is_scaled = None, self._scale is not None
        for _ in range(_MAX_FACTORS):
            kind = type(node).__name__
            if kind not in ("MulBackward0", "MulBackward1", "DivBackward0", "DivBackward1"):
                break
            inputs = [function for function, _ in node.next_functions]
            # Unpacking a tensor that activation checkpointing has dropped would run the model.
            packed = getattr(getattr(node, "_raw_saved_other", None), "unpack_hook", None)
            if packed or inputs[0] is None or any(inputs[1:]):
                break
            try:
                other = node._saved_other
            except (AttributeError, RuntimeError):  # freed or changed, as `backward` will say
                break
            # A Python number comes back as a new 64-bit tensor on the CPU.
            divides, is_tensor = kind.startswith("Div"), isinstance(other, self._torch.Tensor)
            if divides and is_tensor:
                divisor = other
            if is_scaled and not divides and is_tensor and other.dtype == self._scale.dtype:
                is_scaled = False
            elif not (is_tensor and other.is_cuda) and (number := to_number(other)):
                factors.append(1 / number if divides else number)
            node = inputs[0]
        return type(node).__name__, factors, divisor


def _merge_branches(terms: dict[Any, _Term]) -> dict[Any, _Term]:
    """Join lines that take turns at the same loss, as those in and out of DDP's `no_sync` do."""
    merged: dict[Any, _Term] = {}
    for site, term in terms.items():
        for earlier in merged.values():
            if earlier.operation == term.operation and earlier.count != term.count:
                earlier.absorb(term)
                break
        else:
            merged[site] = term
    return merged


def _call_site() -> tuple[Any, bool]:
    """Return the script's line that asked for `backward`, and whether it asked DeepSpeed."""
    frame: FrameType | None = sys._getframe(1)
    through_deepspeed = False
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _LIBRARIES:
            return (frame.f_code.co_filename, frame.f_lineno), through_deepspeed
        through_deepspeed = through_deepspeed or package == "deepspeed"
        frame = frame.f_back
    return None, through_deepspeed
