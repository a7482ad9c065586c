"""Watches and steers any PyTorch script, through `backward` and the global optimiser hooks."""

from __future__ import annotations

from typing import Any

from .session import Figures, session


def attach(torch: Any) -> None:
    from torch.optim.optimizer import (
        register_optimizer_step_post_hook,
        register_optimizer_step_pre_hook,
    )

    losses: list[Any] = []
    rates: list[Any] = []
    backward = torch.Tensor.backward

    def observed_backward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.numel() == 1:
            losses.append(self.detach())
        return backward(self, *args, **kwargs)

    def before(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not session.active:
            up = torch.distributed.is_available() and torch.distributed.is_initialized()
            rank = torch.distributed.get_rank() if up else 0
            ranks = torch.distributed.get_world_size() if up else 1
            if session.connect(rank=rank, ranks=ranks, local_ranks=ranks, step=None):
                session.describe(framework="PyTorch", controls={"learning_rate": ""})
        session.begin_step()
        rates[:] = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] * session.lr_scale

    def after(optimizer: Any, args: Any, kwargs: Any) -> None:
        for index, group in enumerate(optimizer.param_groups):
            group["lr"] = rates[index]
        session.end_step(Figures({"loss": sum(losses), "lr": rates[0] * session.lr_scale}))
        losses.clear()

    torch.Tensor.backward = observed_backward
    register_optimizer_step_pre_hook(session.shield(before))
    register_optimizer_step_post_hook(session.shield(after))
