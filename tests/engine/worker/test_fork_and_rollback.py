"""Forks and rollbacks, with real workers."""

import numpy as np
import pytest
import pytest_asyncio

from gputui.engine import client
from gputui.engine.events import Command, Decision, Notice, Step
from gputui.engine.runs.folder import RunFolder
from support.runs import arrays, events, prose, reaches
from support.specs import identical, part
from support.trainers import EPOCH, FOREVER, table

LEARNED = ("weights/", "optimizer/")

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def parent(trainer, tmp_path_factory):
    other = tmp_path_factory.mktemp("sets") / "other"
    other.write_bytes(trainer.choose(toy=table(40), lm=prose(300)))
    decay = {"schedule.name": "exponential", "schedule.half_life": 2, "data.sets.other": other}
    settings = decay | {"train.epochs": 7, "model.dropout": 0.1, "gate.policy": "off"}
    settings |= trainer.choose(toy={"optimizer.lr": 1e-4}, lm={})  # so that each epoch is the best
    run = await trainer.start(settings, name="parent")
    assert (await run.wait()).state == "done"
    return run


async def test_a_fork_repeats_its_parents_future_bit_for_bit(parent):
    fork = await parent.fork("twin", "epoch:2")
    assert (await fork.wait()).step == 7 * EPOCH
    assert identical(arrays(fork), arrays(parent))
    ours, theirs = (
        [(d.step, d.valid_loss, d.lr, d.sets) for d in events(r, Decision)] for r in (fork, parent)
    )
    assert ours == theirs[3:] and ours[0][3]["other"]["loss"] > 0
    assert min(step.step for step in events(fork, Step)) > 2 * EPOCH
    assert [notice.text for notice in events(fork, Notice)] == ["forked from parent at step 168"]


async def test_a_missing_checkpoint_or_a_fixed_key_is_refused_and_makes_no_run(parent):
    with pytest.raises(client.InputError, match=r"epoch:5.*epoch:4.*epoch:2.*epoch:1"):
        await parent.fork("never", "epoch:3")
    with pytest.raises(client.InputError, match=r"model\.width"):
        await parent.fork("never", settings={"model.width": 8})
    with pytest.raises(client.InputError, match="vocabulary"):
        await parent.fork("never", rebuild_vocabulary=True)
    with pytest.raises(client.InputError, match="kept are"):
        await parent.rollback("step:5")
    assert "never" not in [folder.name for folder in RunFolder.all()]


async def test_rollback_restores_weights_and_slots_with_a_worker_or_without(parent):
    fork = await parent.fork("back", "epoch:4", settings=FOREVER)
    await reaches(fork, "running", 4 * EPOCH + 1)
    step = (await fork.pause()).step
    learning_rate = (await fork.status()).lr
    reply = await fork.rollback("epoch:4")
    status, fourth = await fork.status(), events(parent, Decision)[4]
    assert (reply.step, status.state, status.lr) == (step, "paused", learning_rate)
    assert status.best_loss == pytest.approx(fourth.valid_loss)
    assert "rolled back on request" in events(fork, Decision)[-1].reason
    for name in ("latest", "best"):
        assert identical(
            part(arrays(fork, name), *LEARNED), part(arrays(parent, "epoch:4"), *LEARNED)
        )
    await fork.set({"gate.patience": 9})
    await fork.stop()
    await fork.rollback(f"step:{step}")
    assert not identical(part(arrays(fork), *LEARNED), part(arrays(parent, "epoch:4"), *LEARNED))
    assert identical(*(part(arrays(fork, n), *LEARNED) for n in ("best", f"step:{step}")))

    first = part(arrays(parent, "epoch:1"), *LEARNED)
    assert (await parent.rollback("epoch:1")).step == 7 * EPOCH
    assert identical(part(arrays(parent, "best"), *LEARNED), first)
    assert (await parent.status()).best_loss == events(parent, Decision)[1].valid_loss
    assert events(parent, Command)[-1].reason == f"rolled back to the weights of step {EPOCH}"
    await parent.resume({"train.epochs": 8})
    await parent.wait()
    rescored = events(parent, Decision)[-2]
    assert rescored.step == 7 * EPOCH
    assert rescored.best_loss == pytest.approx(events(parent, Decision)[1].valid_loss)


async def test_k_means_forks_and_rolls_back_too(tmp_path):
    np.save(tmp_path / "p.npy", np.random.default_rng(0).random((2000, 2)))
    run = await client.cluster(tmp_path / "p.npy", 30, settings={"checkpoint.keep": 99})
    final, lloyd = await run.wait(), events(run, Decision)[0]
    fork = await run.fork("again", f"step:{lloyd.step}")
    assert (await fork.wait()).inertia == final.inertia < lloyd.inertia

    await run.rollback(f"step:{lloyd.step}")
    assert (await run.status()).inertia == lloyd.inertia
    centroids = [arrays(run, name)["weights/centroids"] for name in ("best", f"step:{lloyd.step}")]
    np.testing.assert_array_equal(*centroids)
    await run.resume({"kmeans.refine": False})
    assert final.inertia < (await run.wait()).inertia <= lloyd.inertia
