"""Measures a PyTorch step without waiting for a GPU: its gradient, its update and its busy time."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .pytorch_hooks import Call
from .session import Figures

Number = Any
"""A float, or a tensor of one float that is still on a GPU."""

_SAMPLED_TENSORS, _SAMPLED_WEIGHTS = 32, 128
_MAX_NORMS = 4096


def to_number(value: Any, beside: Any = None) -> Number | None:
    """Return a scalar's present value, or None if it has none that this rank can read by itself.

    A value on a GPU stays there, or goes to the GPU of the tensor `beside`.
    """
    if not hasattr(value, "detach"):
        return None if value is None else float(value)
    value = value.detach()
    if hasattr(value, "placements"):  # a DTensor
        if not all(placement.is_replicate() for placement in value.placements):
            return None
        value = value.to_local()
    if value.numel() != 1 or value.is_complex() or value.is_meta or hasattr(value, "fake_mode"):
        return None
    if not value.is_cuda:
        return float(value.item())
    device = beside.device if beside is not None and beside.is_cuda else value.device
    return value.reshape(()).float().to(device, copy=True)  # the script may change it in place


def parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class StepFigures(Figures):
    """A step's figures. Those on a GPU are copied in the background, and read once they arrive."""

    def __init__(
        self, torch: Any, numbers: Mapping[str, Number | None], metrics: Mapping[str, Number]
    ) -> None:
        """A true `overflow` among the `numbers` means that a GradScaler has cancelled the step."""
        self._metric_names = list(metrics)
        self._numbers = {**numbers, **metrics}
        self._awaited = [name for name, n in self._numbers.items() if isinstance(n, torch.Tensor)]
        if self._awaited:
            device = self._numbers[self._awaited[0]].device
            gathered = torch.stack([self._numbers.pop(name).to(device) for name in self._awaited])
            self._host = torch.empty_like(gathered, device="cpu", pin_memory=True)
            self._host.copy_(gathered, non_blocking=True)
            self._arrival = torch.cuda.Event()
            self._arrival.record(torch.cuda.current_stream(device))

    def read(self, *, wait: bool) -> Mapping[str, Any] | None:
        values = dict(self._numbers)
        if self._awaited:
            if wait:
                self._arrival.synchronize()
            elif not self._arrival.query():
                return None
            values.update(zip(self._awaited, self._host.tolist()))
        metrics = {name: values.pop(name) for name in self._metric_names}
        if values.pop("overflow", None):
            return {"lr": values["lr"], "busy": values["busy"]}
        return {**values, "metrics": metrics or None}


class GradientNorms:
    """Gives the Euclidean norm that a step's gradient had before any clipping."""

    def __init__(self, torch: Any, counted_optimizer: Callable[[], Any]) -> None:
        self.are_sharded = False
        """Whether a rank holds only part of the gradient, so that it cannot measure it alone."""
        self._torch = torch
        self._counted_optimizer = counted_optimizer
        self._clipped: list[Number] = []
        self._measured: Number | None = None

    def observe_norm_clipping(self, call: Call) -> Iterator[None]:
        if call.argument(2, "norm_type", 2) != 2:
            yield from self.observe_other_clipping(call)
            return
        yield
        if len(self._clipped) < _MAX_NORMS and (norm := to_number(call.result)) is not None:
            self._clipped.append(norm)

    def observe_other_clipping(self, call: Call) -> Iterator[None]:
        if self._measured is None and (optimizer := self._counted_optimizer()) is not None:
            self._measured = self._measure(optimizer)
        yield

    def forget(self) -> None:
        self._clipped, self._measured = [], None

    def take(self, optimizer: Any) -> Number | None:
        norm = self._join(self._clipped) if self._measured is None else self._measured
        self.forget()
        if norm is None:
            norm = self._measure(optimizer)
        # A fused optimiser is given gradients that a GradScaler has yet to unscale.
        scale = to_number(getattr(optimizer, "grad_scale", None))
        return norm if norm is None or scale is None else norm / scale

    def _measure(self, optimizer: Any) -> Number | None:
        if self.are_sharded:
            return None
        torch = self._torch
        by_device: dict[Any, list[Any]] = {}
        with torch.no_grad():
            for parameter in parameters(optimizer):
                if (gradient := parameter.grad) is None:
                    continue
                if gradient.is_sparse:  # adding up its repeated rows would wait for a GPU
                    gradient = (gradient if gradient.is_cuda else gradient.coalesce())._values()
                elif gradient.layout != torch.strided:
                    gradient = gradient.values()
                by_device.setdefault(gradient.device, []).append(gradient)
            each = getattr(torch, "_foreach_norm", lambda tensors: [t.norm() for t in tensors])
            norms = [to_number(torch.stack(each(some)).norm()) for some in by_device.values()]
        return self._join([norm for norm in norms if norm is not None])

    def _join(self, norms: list[Number]) -> Number | None:
        if len(norms) < 2:
            return norms[0] if norms else None
        on_gpus = [norm for norm in norms if not isinstance(norm, float)]
        on_host = math.hypot(*(norm for norm in norms if isinstance(norm, float)))
        if not on_gpus:
            return on_host
        gathered = self._torch.stack([norm.to(on_gpus[0].device) for norm in on_gpus])
        return (gathered.square().sum() + on_host * on_host).sqrt()


class WeightSample:
    """A few thousand of an optimiser's weights, evenly spread and the same at every step."""

    def __init__(self, torch: Any, optimizer: Any) -> None:
        self._torch = torch
        usable = [
            parameter
            for parameter in parameters(optimizer)
            if type(parameter) in (torch.nn.Parameter, torch.Tensor)
            and parameter.requires_grad
            and parameter.is_floating_point()
            and parameter.layout == torch.strided
            and parameter.numel()
        ]
        usable = [parameter for parameter in usable if parameter.device == usable[0].device]
        self._tensors = usable[:: max(1, math.ceil(len(usable) / _SAMPLED_TENSORS))]
        self._last = self.read()

    def read(self) -> Any:
        """Return a copy of the sampled weights, or None if there are none."""
        parts = []
        for tensor in self._tensors:
            # The odd stride keeps the sample from falling in a single column.
            stride = tensor.numel() // _SAMPLED_WEIGHTS | 1
            parts.append(tensor.detach().reshape(-1)[::stride])
        return self._torch.cat(parts).float() if parts else None

    def take_distance(self) -> Number | None:
        """Return how far they have moved since the last call, by a step or between two steps."""
        before, after = self._last, self.read()
        self._last = after
        if after is None or after.shape != before.shape:
            return None
        return to_number((after - before).norm())


class BusyClock:
    """Times each step, less what it spends waiting for a DataLoader or for other ranks."""

    def __init__(self, torch: Any) -> None:
        self._engine = torch.autograd.Variable._execution_engine
        self._began = time.perf_counter()
        self._waited = 0.0
        self._is_waiting = False

    def observe_wait(self, call: Call) -> Iterator[None]:
        if self._is_waiting:  # one loader inside another, or in another thread
            return
        self._is_waiting, began = True, time.perf_counter()
        yield
        self._is_waiting = False
        self.leave_out(began)

    def observe_all_reduce(self, loss: Any) -> Iterator[None]:
        """Around `backward`: leave out the time after the last gradient has been computed.

        DDP waits for the other ranks in a callback that the engine runs after this one. On a GPU
        the wait is the card's and not the host's, so it cannot be seen.
        """
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        if loss.is_cuda or not loss.grad_fn or getattr(compiled, "compiled_autograd_enabled", 0):
            yield
            return
        ends: list[float] = []
        handle = loss.register_hook(
            lambda _: self._engine.queue_callback(lambda: ends.append(time.perf_counter()))
        )
        yield
        handle.remove()
        if ends:
            self.leave_out(ends[0])

    def leave_out(self, since: float) -> None:
        self._waited += time.perf_counter() - since

    def take(self) -> float:
        """Return the busy seconds since the last call."""
        now = time.perf_counter()
        busy = now - self._began - self._waited
        self._began, self._waited = now, 0.0
        return max(busy, 0.0)
