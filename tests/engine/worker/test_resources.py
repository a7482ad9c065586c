"""Real workers, short of memory or of the devices they were promised."""

import asyncio
import os
import shutil

import psutil
import pytest

from gputui.engine import client
from gputui.engine.events import Step
from support import cards
from support.runs import ENDLESS, TINY, arrays, events, prose, reaches
from support.specs import difference

pytestmark = pytest.mark.usefixtures("home")


def private_memory(pid):
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared


@pytest.mark.soak
async def test_a_5_gb_corpus_takes_under_200_mb_more_private_memory(corpus, tmp_path):
    large = tmp_path / "large.txt"
    large.write_bytes(prose())
    os.truncate(large, 5 * 10**9)  # sparse, so it needs no disk
    settings = ENDLESS | {"train.batch_size": 32, "train.seq_length": 64}
    runs = [await client.train(path, settings=settings) for path in (corpus, large)]
    small, big = [private_memory((await reaches(run, step=50)).pid) for run in runs]
    assert big - small < 200e6

    await runs[1].stop()
    os.truncate(large, 4 * 10**9)
    with pytest.raises(client.InputError, match="large.txt has changed"):
        await runs[1].resume()


@pytest.mark.soak
async def test_running_out_of_memory_says_what_to_change_and_can_be_resumed(tmp_path, monkeypatch):
    # TensorFlow's CPU allocator is held to 128 MiB, and a block of attention needs 256.
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    monkeypatch.setenv("TF_MKL_ALLOC_MAX_BYTES", str(2**27))
    (tmp_path / "a.txt").write_bytes(prose(20_000))
    settings = TINY | {"model.name": "transformer", "model.layers": 1, "model.context": 4096}
    settings |= {"model.width": 64, "model.heads": 32}
    settings |= {"train.batch_size": 2, "train.seq_length": 8192, "train.steps": 2}
    run = await client.train(tmp_path / "a.txt", settings=settings)
    status = await run.wait(timeout=120)
    assert status.state == "failed"
    assert "out of memory on CPU 0, with a batch of 2 × 8192" in status.reason
    assert "train.accumulate" in status.reason

    await run.resume({"train.seq_length": 8})
    assert (await run.wait(timeout=120)).state == "done"


async def test_a_card_that_tensorflow_cannot_use_fails_the_run_loudly(corpus, monkeypatch):
    simulated = cards.install(monkeypatch, 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    # Neither card looks busy yet, and runs that start together still get one each.
    runs = await asyncio.gather(*(client.train(corpus, settings=TINY) for _ in range(2)))
    workers = {
        psutil.Process((await run.status()).pid).environ()["CUDA_VISIBLE_DEVICES"]: run
        for run in runs
    }
    assert workers.keys() == {simulated[3].uuid, simulated[1].uuid}
    with pytest.raises(client.InputError, match=r"0 idle \(GPU 3, GPU 1 in use"):
        await client.train(corpus, settings=TINY)

    first = workers[simulated[3].uuid]
    status = await first.wait(timeout=120)
    assert (status.state, status.devices, status.step) == ("failed", ("GPU 3",), 0)
    assert "TensorFlow can use 0 of the 1 GPUs" in status.reason


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA card")
@pytest.mark.parametrize("model", ["mlstm", "lstm", "transformer"])
async def test_gpu_towers_end_with_the_cpus_weights(corpus, monkeypatch, users_cards, model):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if users_cards is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", users_cards)
    counts = [count for count in (1, 2) if await client.gpus_ready(count)]
    if not counts:
        pytest.skip("no idle GPU, or no gpu extra")
    settings = TINY | {"model.name": model, "optimizer.name": "sgd", "train.steps": 5}
    settings |= {"train.precision": "float32", "train.deterministic": True}
    ends, config = [], None
    for request in [*(client.Request(towers=count) for count in counts), client.Request(cpu=True)]:
        run = await client.train(corpus, devices=request, config=config, settings=settings)
        assert (await run.wait(timeout=600)).state == "done"
        assert events(run, Step)[-1].towers[0].device.startswith("CPU" if request.cpu else "GPU")
        config = run.folder / "config.toml"  # the same sizes on every device
        ends.append(arrays(run))
    assert all(difference(end, ends[-1]) < 1e-4 for end in ends)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA card")
async def test_tensorflow_stays_within_a_declared_share(corpus, monkeypatch, users_cards):
    cards.reveal(monkeypatch, users_cards)
    if not await client.gpus_ready(1):
        pytest.skip("no idle GPU, or no gpu extra")
    request, settings = client.Request(memory=3 * 2**30), TINY | {"train.steps": 200}
    run = await client.train(corpus, devices=request, settings=settings)
    status = await run.wait(timeout=600)
    assert (status.state, status.over_memory) == ("done", "")
    assert 0 < max(step.towers[0].memory or 0 for step in events(run, Step)) <= request.memory
