"""A PyTorch loop with accumulation, a schedule and dropout, which uses gputui's optional module."""

import argparse
import os
import time

import gputui_script
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--wait", type=int, help="before this iteration, for the file go-N")
parser.add_argument("--no-step", action="store_true", help="never call gputui_script.step")
args = parser.parse_args()

torch.set_num_threads(1)
gputui_script.log(width=8)
rank = int(os.environ.get("RANK", 0))
torch.manual_seed(rank)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 1.0 if args.no_step else 0.999)
parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
accumulate = 1 if args.no_step else 2


def save(folder):
    state = {name: part.state_dict() for name, part in parts.items()}
    torch.save({**state, "random": torch.get_rng_state()}, folder / "state.pt")


def load(folder):
    state = torch.load(folder / "state.pt")
    for name, part in parts.items():
        part.load_state_dict(state[name])
    torch.set_rng_state(state["random"])


for iteration in range(gputui_script.checkpoints(save, load), 1200):
    if iteration == args.wait:
        print(f"waiting before batch {iteration}", flush=True)
        while not os.path.exists(f"go-{iteration}"):
            time.sleep(0.01)
    x = torch.randn(8, 4)
    ((model(x) - x.sum(1, keepdim=True)) ** 2).mean().backward()
    if (iteration + 1) % accumulate == 0:
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    if not args.no_step:
        gputui_script.step()
with open(f"weights-{rank}.txt", "w") as file:
    print([parameter.tolist() for parameter in model.parameters()], file=file)
if "RANK" in os.environ:
    torch.distributed.destroy_process_group()
