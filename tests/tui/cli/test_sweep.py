import json
import os

import numpy as np
import pytest

from support.command import gputui, json_lines
from support.runs import prose

LR = "--over optimizer.lr=1e-4..1e-2:log"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("s -- train my.txt", "say what to vary"),
        (f"s {LR}", "end with --"),
        (f"s {LR} -- python train.py", "end with --"),
        (f"a/b {LR} -- train my.txt", "cannot name"),
        (f"s {LR} {LR} -- train my.txt", "twice"),
        (f"s {LR} --trials 0 -- train my.txt", "from 1 to 1,000"),
        (f"s {LR} -- train none.txt", "none.txt"),
        (f"s {LR} -- train pipe", "cannot be a pipe"),
        (f"s {LR} -- train my.txt --detach", "before the --"),
        (f"s {LR} -- train my.txt --cluster", "one host"),
        (f"s {LR} -- train my.txt --set optimizer.lr=1", "both swept and set"),
        (f"s {LR} --set sweep.metric=bleu -- train my.txt", "would not report 'bleu'"),
        (f"s {LR} --set sweep.metric=flair -- train my.txt", "sweep.metric=max:flair"),
        (f"s {LR} -- train my.txt --set valid.fraction=0", "sweep.metric to train_loss"),
        ("s --over optimiser.lr=1,2 -- train my.txt", "did you mean optimizer.lr"),
        ("s --over optimizer.lr -- train my.txt", "KEY=SPACE"),
        ("s --over beam.width=1,2 -- train my.txt", "no use for beam.width"),
        ("s --over valid.fraction=0.1,0.2 -- train my.txt", "cannot be swept"),
        ("s --over model.name=gru,mlp -- train my.txt", "with model.name=mlp"),
        ("s --over seed=1,2 --trials 3 -- train my.txt", "only 2 combinations"),
        ("s --over seed=1,2 -- train --data rows.npz", "the same --valid"),
        ("s --over lr=1,2 -- run -- echo", "has no {lr}"),
        ("s --over lr=1,2 -- run -- echo {lr} --wd={wd}", "no --over gives"),
        ("s --over lr=1,2 -- run -- no-such-program {lr}", "command not found"),
        ("s --over lr=1,2 -- run", "say what to run"),
    ],
)
def test_a_sweep_that_could_not_work_is_refused_before_anything_starts(
    refused, home, tmp_path, line, cause
):
    (tmp_path / "my.txt").write_bytes(prose())
    np.savez(tmp_path / "rows.npz", features=np.eye(100), labels=np.arange(100) % 2)
    os.mkfifo(tmp_path / "pipe")
    assert cause in refused("sweep", *line.split(), cwd=tmp_path).stderr
    assert not list(home.glob("runs/*"))


def test_a_single_run_refuses_the_keys_of_a_sweep(refused, home, corpus, tmp_path):
    done = refused("train", corpus, "--set", "sweep.pruner=none", cwd=tmp_path)
    assert "no use for sweep.pruner" in done.stderr


@pytest.mark.soak
def test_a_sweep_is_followed_shown_and_given_more_trials_by_its_name(toy, home):
    command = ["train", *toy.flags({"train.steps": 90, "sweep.pruner": "none"})]
    done = gputui("sweep", "s", *LR.split(), "--trials", 2, "--", *command)
    *changes, ended = json_lines(done.stdout)
    assert {change["name"] for change in changes} == {"s-01", "s-02"}
    assert ended["state"] == "done" and f"the best is {ended['best']}" in done.stderr
    assert "only --trials" in gputui("resume", "s", "--towers", 2, expect=2).stderr
    assert "is a sweep" in gputui("sample", "s", expect=2).stderr
    assert "nothing to pause" in gputui("pause", "s", expect=2).stderr
    gputui("resume", "s", "--trials", 3)
    status = json.loads(gputui("status", "s", "--json").stdout)
    best = min(status["trials"], key=lambda trial: trial["best_loss"])
    assert (status["state"], status["best"]) == ("done", best["name"])
    assert [(t["state"], t["step"]) for t in status["trials"]] == [("done", 90)] * 3
    assert str(best["settings"]["optimizer.lr"]) in gputui("status", "s").stdout
