"""Follows each step of a PyTorch optimiser: holds it, scales its rate, measures and reports it."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from .pytorch_figures import BusyClock, GradientNorms, Number, StepFigures, WeightSample, to_number
from .pytorch_hooks import Call, Hooks
from .pytorch_loss import Losses
from .pytorch_optimizers import Optimizers, ScaledRates, Tracked, sharded_by, steps_taken
from .pytorch_weights import TorchWeights
from .session import session


class _Step:
    """A call of `step` that has not yet returned."""

    def __init__(self, optimizer: Any, *, is_counted: bool) -> None:
        self.optimizer, self.is_counted = optimizer, is_counted
        self.thread = threading.get_ident()
        self.rates = ScaledRates()
        self.numbers: dict[str, Number | None] = {}
        self.in_closure = False


class Steps:
    """The observers of `backward` and `step`, and the connection that they report through."""

    def __init__(self, torch: Any, hooks: Hooks) -> None:
        self._torch, self._hooks = torch, hooks
        self._optimizers = Optimizers()
        self.losses = Losses(torch)
        self.norms = GradientNorms(torch, self._optimizers.counted_optimizer)
        self.clock = BusyClock(torch)
        self.weights = TorchWeights(torch)
        self.are_ignored = False
        self._ranks = 0
        """The number of ranks, once this has connected."""
        self._step: _Step | None = None
        self._in_backward = False
        self._other_losses: dict[str, Number] = {}

    def connect(self, step: int | None) -> bool:
        if self._ranks:
            return session.active
        distributed = self._torch.distributed
        rank, self._ranks = 0, 1
        if distributed.is_available() and distributed.is_initialized():
            rank, self._ranks = distributed.get_rank(), distributed.get_world_size()
        local_ranks = self.weights.local_ranks = _local_ranks(self._ranks)
        if session.connect(rank=rank, ranks=self._ranks, local_ranks=local_ranks, step=step):
            session.weights = self.weights
            session.describe(framework="PyTorch", controls={"learning_rate": "", "rollback": ""})
            self.clock.take()
        return session.active

    def observe_backward(self, call: Call) -> Iterator[None]:
        if self._in_backward:  # activation checkpointing and tensor subclasses call it again
            return
        if self.are_ignored:
            return
        self.norms.forget()
        tensors = _as_list(call.argument(0, "tensors"))
        gradients = _as_list(call.argument(1, "grad_tensors")) + [None] * len(tensors)
        scalars = [
            (tensor, gradient)
            for tensor, gradient in zip(tensors, gradients)
            if isinstance(tensor, self._torch.Tensor) and tensor.numel() == 1
        ]
        for index, (loss, gradient) in enumerate(scalars):
            self.losses.add(loss, gradient, index)
        self._in_backward = True
        if scalars and self._ranks > 1:
            yield from self.clock.observe_all_reduce(scalars[0][0])
        else:
            yield
        self._in_backward = False

    def observe_scaler_step(self, call: Call) -> Iterator[None]:
        """Forget the loss of a step that a GradScaler skips because its gradient overflowed."""
        yield
        if call.args[0].is_enabled():
            self.losses.take(call.argument(1, "optimizer"))

    def observe_step(self, call: Call) -> Iterator[None]:
        if self.are_ignored:
            return
        optimizer, outer = call.args[0], self._step
        if outer:
            if outer.thread == threading.get_ident() and not outer.in_closure:
                self.weights.add(optimizer)  # an optimiser inside a wrapper
                outer.numbers["lr"] = outer.rates.apply(optimizer, session.lr_scale)
            return
        # A GradScaler calls a fused optimiser even after an overflow, and tells it to do nothing.
        overflow = to_number(getattr(optimizer, "found_inf", None))
        if isinstance(overflow, float) and overflow:
            return
        if not session.active or not self._ranks:
            self.connect(steps_taken(optimizer))
        if not session.active:
            return
        tracked = self._optimizers.note_step(optimizer)
        if tracked.steps == 1:
            self._meet(optimizer)
        step = self._step = _Step(optimizer, is_counted=tracked is self._optimizers.counted)
        try:
            step.numbers["overflow"] = overflow
            yield from self._follow(step, tracked, call)
        finally:
            self._step = None
            step.rates.undo()

    def _meet(self, optimizer: Any) -> None:
        """Tell the worker of any control that a new optimiser rules out."""
        if library := sharded_by(optimizer):
            self.norms.are_sharded = True
            self.weights.refusal = f"{library} shards this script's training among its ranks"
            session.describe(controls={"rollback": self.weights.refusal})
        if all(group.get("lr") is None for group in optimizer.param_groups):
            reason = f"this script's {type(optimizer).__name__} has no learning rate to scale"
            session.describe(controls={"learning_rate": reason})
        self.weights.add(optimizer)

    def _follow(self, step: _Step, tracked: Tracked, call: Call) -> Iterator[None]:
        optimizer = step.optimizer
        if step.is_counted:
            if tracked.first_figures:
                self._other_losses.clear()
                self._begin(optimizer)
                self._end(tracked.first_figures)
                tracked.first_figures = None
            self._begin(optimizer)
            if session.measures_updates and not self.weights.refusal:
                tracked.sample = tracked.sample or WeightSample(self._torch, optimizer)
            else:
                tracked.sample = None
        if callable(closure := call.argument(1, "closure")):
            observer = functools.partial(self._observe_closure, step)
            call.replace(1, "closure", self._hooks.wrap(closure, observer))
        else:
            self._take_gradient(step)
        step.numbers["lr"] = step.rates.apply(optimizer, session.lr_scale)
        yield
        step.rates.undo()
        if not call.returned:
            return
        if "loss" not in step.numbers:  # the optimiser has not called its closure
            self._take_gradient(step)
        if step.is_counted:
            if tracked.sample:
                step.numbers["update_size"] = tracked.sample.take_distance()
            self._end(step.numbers)
            return
        if tracked.steps == 1:
            tracked.first_figures = step.numbers
        if tracked.loss_name and step.numbers["loss"] is not None:
            self._other_losses[tracked.loss_name] = step.numbers["loss"]
        self.weights.repeat_restore(optimizer)

    def _observe_closure(self, step: _Step, call: Call) -> Iterator[None]:
        """The closure is the script's code, so it sees the script's own rate, and may set it."""
        step.rates.undo()
        step.in_closure = True
        yield
        step.in_closure = False
        if call.returned and self._step is step:
            if "loss" in step.numbers:  # L-BFGS tries further points
                self.losses.take(step.optimizer)
            else:
                self._take_gradient(step)
            step.numbers["lr"] = step.rates.apply(step.optimizer, session.lr_scale)

    def _take_gradient(self, step: _Step) -> None:
        step.numbers["loss"] = self.losses.take(step.optimizer)
        if step.is_counted:
            step.numbers["grad_norm"] = self.norms.take(step.optimizer)

    def _begin(self, optimizer: Any) -> None:
        began = time.perf_counter()
        self.weights.begin_step(optimizer)
        session.begin_step()
        self.clock.leave_out(began)

    def _end(self, numbers: dict[str, Number | None]) -> None:
        metrics, self._other_losses = self._other_losses, {}
        session.end_step(StepFigures(self._torch, {**numbers, "busy": self.clock.take()}, metrics))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _local_ranks(ranks: int) -> int:
    """Return how many of the ranks are on this host, by what their launcher says."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"):
        if os.environ.get(name, "").isdigit():
            return min(ranks, max(1, int(os.environ[name])))
    hosts = os.environ.get("SLURM_STEP_NUM_NODES", "")
    return max(1, ranks // max(1, int(hosts))) if hosts.isdigit() else ranks
