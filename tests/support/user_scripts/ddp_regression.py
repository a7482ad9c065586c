"""Fits a line under torchrun until a file named `enough` exists. Rank 1 has the noisier data."""

import json
import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
rates, ended = [], False
while not ended:
    x = torch.randn(64, 4)
    if rank == 1:
        time.sleep(0.05)  # and it is slower, so that rank 0 waits for it
    loss = (model(x) - 10 * rank * torch.randn(64, 1)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    weight = model.module.weight
    before = weight.detach().clone()
    optimizer.step()
    moved = ((weight - before).norm() / weight.grad.norm()).item()
    rates.append(round(moved / scheduler.get_last_lr()[0], 2))
    scheduler.step()
    if rank == 0:
        ended = os.path.exists("enough")
    flag = torch.tensor(int(ended))
    dist.broadcast(flag, 0)
    ended = bool(flag)

with open(f"rank{rank}.json", "w") as file:
    json.dump({"rates": rates, "weights": weight.tolist()}, file)
dist.destroy_process_group()
