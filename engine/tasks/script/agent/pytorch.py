"""Watches and steers any PyTorch script, through `backward` and its optimisers' `step`.

The integrations of frameworks that are built on PyTorch rely on this one for steps, losses, the
learning rate and rollback. They use `connect`, `watch_model` and `sum_losses`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .pytorch_hooks import Call, Hooks
from .pytorch_steps import Steps

_steps: Steps | None = None


def connect(step: int | None = None) -> bool:
    """Join the run as this process's rank, `step` steps in. Returns whether it is watched."""
    return _steps is not None and _steps.connect(step)


def watch_model(module: Any) -> None:
    """Name a model whose buffers a rollback restores, which saves searching for it."""
    if _steps:
        _steps.weights.watch_model(module)


def sum_losses(factor: float = 1.0) -> None:
    """Say that the framework has normalised its losses: a step's loss is their sum × `factor`."""
    if _steps:
        _steps.losses.are_normalised, _steps.losses.sum_factor = True, factor


@contextlib.contextmanager
def ignoring_steps() -> Iterator[None]:
    """Neither count nor steer the steps that are taken meanwhile."""
    with contextlib.ExitStack() as undo:
        if _steps:
            undo.callback(setattr, _steps, "are_ignored", _steps.are_ignored)
            _steps.are_ignored = True
        yield


def attach(torch: Any) -> None:
    """Put the agent's observers around the functions that a training loop calls."""
    global _steps
    hooks = Hooks(torch)
    steps = _steps = Steps(torch, hooks)
    losses, norms, clock = steps.losses, steps.norms, steps.clock

    def watch_optimizer_class(call: Call) -> Iterator[None]:
        yield
        hooks.patch(type(call.args[0]), "step", steps.observe_step)

    def watch_scaler_class(scaler_class: type) -> None:
        hooks.patch(scaler_class, "scale", losses.observe_scale)
        hooks.patch(scaler_class, "step", steps.observe_scaler_step)
        hooks.patch(scaler_class, "update", losses.observe_scaler_update)

    def watch_new_scaler(call: Call) -> Iterator[None]:
        watch_scaler_class(type(call.args[0]))  # FSDP's overrides these methods
        yield

    # Each optimiser calls one of these, by PyTorch's version, as it is made or unpickled.
    for name in ("_patch_step_function", "_hook_for_profile"):
        hooks.patch(torch.optim.Optimizer, name, watch_optimizer_class)
    hooks.patch(torch.autograd, "backward", steps.observe_backward)  # `Tensor.backward` calls it
    for owner in (torch.optim.Optimizer, torch.nn.Module):
        hooks.patch(owner, "zero_grad", losses.observe_zero_grad)

    scaler = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    watch_scaler_class(scaler)
    hooks.patch(scaler, "__init__", watch_new_scaler)

    utils = torch.nn.utils
    hooks.patch(utils, "clip_grads_with_norm_", norms.observe_other_clipping)
    for name, observer in (
        ("clip_grad_norm_", norms.observe_norm_clipping),
        ("clip_grad_value_", norms.observe_other_clipping),
    ):
        hooks.patch(utils.clip_grad, name, observer)
        setattr(utils, name, getattr(utils.clip_grad, name))

    hooks.patch(torch.utils.data.DataLoader, "__iter__", clock.observe_wait)
    hooks.patch(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", clock.observe_wait)
