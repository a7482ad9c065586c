"""Fits a small network with batch normalisation, and meets two accidents on the way."""

import os
import time

import torch
from torch import nn

torch.set_num_threads(1)
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for step in range(1, 451):
    if step == 45:
        nn.init.normal_(model[-1].weight, std=5)
    while step == 100 and os.path.exists("wait"):
        time.sleep(0.01)
    inputs = torch.randn(32, 4)
    if step >= 300 and os.path.exists("bad-data"):
        inputs[0, 0] = float("nan")
    loss = (model(inputs) - inputs.mean(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

inputs = torch.randn(256, 4)
print("result", (model.eval()(inputs) - inputs.mean(1, keepdim=True)).square().mean().item())
