import json
import shutil

import numpy as np
import pytest

from gputui.engine import client, events
from gputui.engine.config import keys
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import cpus
from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.tokens.spec import TASK
from support import runs, tiny_models
from support.hosts import expect_exit, two_hosts
from support.specs import difference

CPU = Request(cpu=True)
SHORT = {"train.steps": 8, "train.batch_size": 4, "valid.every": 4, "sample.length": 0}


@pytest.fixture
def chats(tmp_path):
    words = runs.prose().decode().split()
    turns = [
        [{"role": "user", "content": f"say {word}"}, {"role": "assistant", "content": word}]
        for word in words[:200]
    ]
    path = tmp_path / "chat.jsonl"
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in turns))
    return path


@pytest.fixture
def base(tmp_path):
    return tiny_models.write_tiny_model(tmp_path / "base")


async def trained(data, settings, *, devices=CPU, **options):
    run = await client.train(data, devices=devices, settings=SHORT | settings, **options)
    status = await run.wait()
    assert status.state == "done", status.reason
    return run


def losses(run):
    return [decision.valid_loss for decision in runs.events(run, events.Decision)]


async def test_a_base_with_sentence_pairs_is_refused(home, chats, base):
    with pytest.raises(InputError, match="give one kind of data: a corpus, or pairs to"):
        await client.train(chats, bitext=chats, base=base, devices=CPU)


@pytest.mark.parametrize("kind", ["bitext", "frames"])
async def test_a_base_is_never_ignored_by_a_run_that_cannot_use_it(home, chats, base, kind):
    with pytest.raises(InputError, match=r"has no use for model\.base"):
        await client.train(base=base, devices=CPU, **{kind: chats})


def test_the_loss_of_packed_chats_is_the_sum_of_their_losses_alone(home, chats, base, device_names):
    values = keys.check({"data.train": chats, "model.base": base, "train.seq_length": 128})
    spec = TASK.prepare(values, cpus(1), lambda done, total: None)
    objective = TASK.build_objective(spec, cache.folder())
    plan = spec.data.open(spec.config, cache.folder()).plan(0)
    batch, alone = plan[0], 0.0
    assert batch.shared[0] > 3 and len(plan.pieces(0)[0]) > 3
    for start, count in plan.pieces(0)[0]:
        ids, is_trained = plan.rows.tokens.read(start, start + count + 1)
        parts = ids[:-1], ids[1:], np.float32(is_trained[1:]), np.arange(count), 0, np.float32(1)
        alone += objective.loss(batch._make(np.array([x]) for x in parts), [], False)[0][0]
    packed = objective.loss(batch._make(x[:1] for x in batch), [], False)[0][0]
    assert float(packed) == pytest.approx(float(alone), rel=1e-5)


@pytest.mark.soak
@pytest.mark.parametrize(
    "settings",
    [{"lora.rank": 4, "train.recompute": True}, {"lora.rank": 0, "train.accumulate": 2}],
    ids=["lora", "all weights"],
)
async def test_towers_agree_and_a_killed_run_resumes_bit_for_bit(home, chats, base, settings):
    run = await trained(chats, settings | {"optimizer.lr": 3e-3}, base=base)
    assert losses(run)[-1] < losses(run)[0]
    towers, resume = await run.verify(towers=3)
    assert towers.holds and towers.difference < 1e-5
    assert resume.holds and resume.difference == 0


@pytest.mark.soak
async def test_a_run_resumes_exactly_once_its_base_and_the_cache_are_gone(home, chats, base):
    settings = {"model.dropout": 0.1, "schedule.name": "constant", "optimizer.lr": 1e-3}
    whole = await trained(chats, settings, base=base)
    halved = await trained(chats, settings | {"train.steps": 4}, base=base)
    shutil.rmtree(base)
    shutil.rmtree(cache.folder())
    await halved.resume({"train.steps": 8})
    assert (await halved.wait()).state == "done"
    np.testing.assert_equal(runs.arrays(halved), runs.arrays(whole))


@pytest.mark.soak
async def test_downpour_trains_an_adapter(home, chats, base):
    settings = {"train.mode": "downpour", "optimizer.lr": 3e-3}
    run = await trained(chats, settings, base=base, devices=Request(cpu=True, towers=2))
    status = await run.status()
    assert 0 < status.trained_parameters < status.parameters
    assert losses(run)[-1] < losses(run)[0]


@pytest.mark.soak
async def test_a_run_from_scratch_goes_on_in_another_that_starts_from_it(home, corpus):
    first = await trained(corpus, {"tokenizer.name": "bpe", "model.width": 32})
    second = await trained(corpus, {"model.init_from": first.name})
    assert losses(second)[0] == pytest.approx(min(losses(first)), abs=1e-5)


@pytest.mark.soak
async def test_an_adapter_goes_on_in_another_run_only_at_its_own_rank(home, chats, base):
    first = await trained(chats, {"optimizer.lr": 3e-3}, base=base)
    again = {"model.init_from": first.name}
    for rank in (0, 4):
        with pytest.raises(InputError, match=r"trained with lora\.rank=16.* --hf"):
            await trained(chats, again | {"lora.rank": rank})
    second = await trained(chats, again)
    assert losses(second)[0] == pytest.approx(min(losses(first)), abs=1e-5)


@pytest.mark.soak
async def test_a_lora_checkpoint_of_smollm2_is_under_100_mb(home, chats):
    settings = {"train.steps": 2, "train.seq_length": 64}
    run = await trained(chats, settings, base="HuggingFaceTB/SmolLM2-135M-Instruct")
    assert losses(run)[-1] < losses(run)[0]
    sizes = [
        sum(file.stat().st_size for file in checkpoint.iterdir())
        for checkpoint in (run.folder / "checkpoints").iterdir()
        if checkpoint.is_dir()
    ]
    assert 50e6 < max(sizes) < 100e6


@pytest.mark.soak
async def test_moving_a_run_to_other_towers_leaves_its_adapter_the_same(home, chats, base):
    settings = {"train.steps": 10**6, "schedule.name": "constant", "valid.every": 50}
    settings |= {"optimizer.name": "sgd", "gate.policy": "off"}
    moved = await client.train(chats, base=base, devices=CPU, settings=SHORT | settings)
    await runs.reaches(moved, "running", step=3)
    step = (await moved.move(Request(cpu=True, towers=2))).step
    assert len((await runs.reaches(moved, "running", step=step + 3)).devices) == 2
    step = (await moved.stop()).step
    still = await trained(chats, settings | {"train.steps": step}, base=base)
    assert difference(runs.arrays(moved), runs.arrays(still)) < 1e-5


@pytest.mark.soak
async def test_a_second_host_fetches_the_base_and_equals_a_second_tower(home, chats, base):
    settings = SHORT | {"optimizer.name": "sgd"}
    words = ("train", chats, "--base", base, "--name", "both", "--cluster", *runs.flags(settings))
    with two_hosts(chats.parent) as hosts:
        for command in [host.start(*words) for host in hosts]:
            expect_exit(command, 0)
    both = await client.open_run(hosts[0].home / "runs" / "both")
    peer = await trained(chats, settings, base=base, devices=Request(cpu=True, towers=2))
    assert difference(runs.arrays(both), runs.arrays(peer)) < 1e-5
