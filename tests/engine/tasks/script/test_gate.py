"""The gate on a script's validations."""

import json
from math import nan

import pytest

from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.events import Decision, Logged, Notice, Step
from gputui.engine.tasks.lm.spec import TASK as LM
from gputui.engine.tasks.script import gate_metric
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.gate_rounds import ScriptRounds
from gputui.engine.training.config import GateConfig
from support.runs import events, reaches
from support.scripts import needs_frameworks, python, start
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

GATED = {"gate.policy": "halving", "guard.policy": "off"}


def notices(run):
    return "\n".join(event.text for event in events(run, Notice))


@pytest.mark.parametrize(
    ("metric", "name", "higher"),
    [
        ("loss", "loss_val", False),
        ("test_loss", "test_loss", False),
        ("accuracy", "val_acc", True),
        ("eval/WER", "eval_wer", False),
        ("dice_loss", "val_dice_loss", False),
        ("max:fitness", "val_fitness", True),
        ("bleu", None, True),
    ],
)
def test_a_metric_finds_its_figure_and_its_direction(metric, name, higher):
    given = ["test_loss", "loss_val", "val_acc", "eval_wer", "val_dice_loss", "val_fitness"]
    parsed = gate_metric.parse(metric)
    assert (parsed.find(given), parsed.higher_is_better) == (name, higher)


@pytest.mark.parametrize(
    ("config", "metric", "message"),
    [
        (ScriptRunConfig, "fitness", "gate.metric=max:fitness if higher is better"),
        (ScriptRunConfig, "train_loss", "a figure of training"),
        (ScriptRunConfig, "max:", "must name a figure"),
        (LM.config_type, "max:loss", "would keep the worst round"),
    ],
)
def test_a_metric_that_a_task_cannot_judge_is_refused(config, metric, message):
    with pytest.raises(InputError, match=message):
        keys.build(config, {"gate.metric": metric})


def test_a_resume_from_an_earlier_step_undoes_the_later_rounds_and_their_halvings():
    metric = gate_metric.parse("accuracy")
    rounds, accepted = ScriptRounds(metric), []
    for step, score in [(10, 0.5), (20, 0.7), (30, nan), (40, 0.6)]:
        reason = "first" if step == 10 else ""
        accepted.append(
            rounds.judge(GateConfig(), step, "val_acc", {"val_acc": score}, reason).accepted
        )
    assert (accepted, rounds.now.gate.lr_factor) == ([True, True, False, False], 0.25)
    resumed = ScriptRounds(metric)
    resumed.restore(json.loads(json.dumps(rounds.save())))
    resumed.go_back(35)
    gate = resumed.now.gate
    assert (gate.round, gate.lr_factor, gate.best_scores) == (3, 0.5, {"val_acc": 0.7})


async def test_a_gate_that_cannot_act_says_why_and_names_the_figures_that_came(tmp_path):
    run = await start(["echo", "step 5 val_acc 0.5 val_f1 0.4"], tmp_path, GATED)
    assert (await run.wait()).state == "done"
    assert "the gate cannot act: no optimiser step" in notices(run)
    assert "never saw a validation loss. The script has given val_acc, val_f1" in notices(run)
    assert not events(run, Decision)


async def test_patience_ends_any_script_as_done(tmp_path):
    source = "for x in 3.0 2.0 2.5 2.6; do echo val_loss $x; done; echo val_loss 1.0; sleep 1000"
    status = await (await start(["sh", "-c", source], tmp_path, {"gate.patience": 2})).wait()
    assert (status.state, status.reason) == ("done", "stopped early: no gain in 2 rounds")
    assert status.best_loss == 2.0


@needs_frameworks
@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (1, []),
        pytest.param(2, [], marks=pytest.mark.soak),
        pytest.param(1, ["--tensorboard", "logs"], marks=pytest.mark.soak),
    ],
)
async def test_a_rejected_round_restores_the_very_weights_that_were_validated(
    tmp_path, ranks, options
):
    run = await start(
        python("line_fit.py", 5, 6, 3, 4, 2, 9, *options, ranks=ranks), tmp_path, GATED
    )
    status = await run.wait()
    assert (status.state, status.best_loss) == ("done", 2)
    assert [(one.step, one.round, one.accepted) for one in events(run, Decision)] == [
        (20 * n, n, n % 2 == 0) for n in range(6)
    ]
    for rank in range(ranks):
        slopes = json.loads((tmp_path / f"slopes.{rank}.json").read_text())
        assert (slopes[21], slopes[61]) == (slopes[0], slopes[40])
        assert len(set(slopes)) == len(slopes) - 2
    rates = [one.lr for one in events(run, Decision)[1:]]
    assert rates == pytest.approx([0.005, 0.005, 0.0025, 0.0025, 0.0025])
    assert events(run, Step)[-1].lr == pytest.approx(0.0025)
    assert "the last round was rejected" in notices(run)
    assert "cannot" not in notices(run)
    assert not any("loss" in one.metrics for one in events(run, Logged))


@needs_frameworks
@pytest.mark.soak
async def test_the_gate_ends_a_run_and_a_resume_goes_on_with_a_new_best(tmp_path):
    command = python("char_gpt.py", "--steps", 400, "--eval-every", 10, "--save-every", 10)
    settings = GATED | {"gate.max_rounds": 2, "script.resume_args": "--resume"}
    run = await start(command, tmp_path, settings)
    assert (await run.wait()).reason == "reached round 2"
    await run.resume(settings={"gate.max_rounds": 4})
    assert (await run.wait()).reason == "reached round 4"
    assert "the gate's copy of round 2 went with the script's last process" in notices(run)
    reasons = [one.reason.partition(":")[0] for one in events(run, Decision)]
    assert reasons == ["first validation", "new best", "there is no copy of round 2", "new best"]


@needs_frameworks
@pytest.mark.soak
async def test_the_gate_can_be_put_on_later_and_a_new_scale_undoes_its_halvings(tmp_path):
    def first_halvings():
        return [one for one in events(run, Decision) if one.lr == pytest.approx(0.005)]

    command = python("line_fit.py", *[1] * 5000, "--every", 100)
    run = await start(command, tmp_path, {"guard.policy": "off"})
    await reaches(run, step=300)
    assert not events(run, Decision)
    await run.set({"gate.policy": "halving"})
    await until(lambda: len(events(run, Decision)) >= 3)
    baseline, rejected, *_ = events(run, Decision)
    assert baseline.reason.startswith("there is no copy of round")
    assert (baseline.accepted, first_halvings()) == (True, [rejected])
    await run.set({"script.lr_scale": 1.0})
    await until(lambda: len(first_halvings()) == 2)
    assert "cannot" not in notices(run)
