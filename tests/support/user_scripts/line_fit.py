"""Fits a line, and gives validation losses that are told to it. It also runs under torchrun."""

import argparse
import json
import os

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("losses", nargs="+", type=float, help="one before training, then one a round")
parser.add_argument("--every", type=int, default=20, help="steps in a round")
parser.add_argument("--tensorboard", help="a folder, to write there instead of printing")
args = parser.parse_args()

rank = int(os.environ.get("RANK", 0))
torch.set_num_threads(1)
torch.manual_seed(rank)
line = model = torch.nn.Linear(1, 1)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if args.tensorboard and rank == 0:
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(args.tensorboard)


def validate(epoch):
    if rank == 0 and args.tensorboard:
        writer.add_scalar("Loss/val", args.losses[epoch], epoch)
    elif rank == 0:
        print(f"val loss {args.losses[epoch]}")
        print(f"val acc {epoch / 10}")


validate(0)
slopes = [line.weight.item()]
for epoch in range(1, len(args.losses)):
    for _ in range(args.every):
        x = torch.randn(8, 1)
        loss = (model(x) - 3 * x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        slopes.append(line.weight.item())
        if rank == 0:
            print(f"epoch {epoch} loss {loss.item():.4f} slope {slopes[-1]:.4f}")
    validate(epoch)
with open(f"slopes.{rank}.json", "w") as file:
    json.dump(slopes, file)
if "RANK" in os.environ:
    torch.distributed.destroy_process_group()
