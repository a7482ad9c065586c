"""Fits a line by stochastic gradient descent in NumPy, and uses gputui's optional module."""

import argparse
import os
import pickle
import time

import gputui_script
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--wait", type=int, nargs="*", default=[], help="before step N, for file go-N")
parser.add_argument("--every", type=int)
parser.add_argument("--fixed-rate", action="store_true")
args = parser.parse_args()

state = {"random": np.random.default_rng(0), "weights": np.zeros(4), "momentum": np.zeros(4)}


def save(folder):
    (folder / "state.pickle").write_bytes(pickle.dumps(state))
    if os.path.exists("break-save"):
        raise OSError("the disk is on fire")


def load(folder):
    if os.path.exists("break-load"):
        raise KeyError("momentum")
    state.update(pickle.loads((folder / "state.pickle").read_bytes()))


gputui_script.log(parameters=4)
for step in range(gputui_script.checkpoints(save, load, every=args.every), 40):
    if step in args.wait:
        print(f"waiting before batch {step}", flush=True)
        while not os.path.exists(f"go-{step}"):
            time.sleep(0.01)
    x = state["random"].normal(size=(8, 4))
    errors = x @ (state["weights"] - np.arange(4))
    rate = 0.01 if args.fixed_rate else 0.01 * gputui_script.lr_scale()
    state["momentum"] = 0.5 * state["momentum"] + errors @ x / 8
    state["weights"] -= rate * state["momentum"]
    if step % 20 == 19:
        gputui_script.validation(np.abs(state["weights"] - np.arange(4)).sum(), seen=step + 1)
        gputui_script.log(largest=state["weights"].max(), all_of_them=state["weights"])
    gputui_script.step(loss=np.mean(errors**2), lr=rate)
np.save("weights.npy", state["weights"])
