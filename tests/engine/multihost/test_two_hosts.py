"""Real commands on two hosts that share nothing but a cable."""

import os
import shutil
import signal

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.events import Decision, Started, Step
from support.hosts import ADDRESSES, expect_exit, two_hosts
from support.runs import ENDLESS, TINY, arrays, events, flags, reaches
from support.specs import difference
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

# Adam would hide a gradient of the wrong scale.
SGD = {"optimizer.name": "sgd", "optimizer.lr": 0.1, "gate.policy": "off", "model.dropout": 0.1}


@pytest.fixture
def hosts(tmp_path):
    with two_hosts(tmp_path) as made:
        yield made


def train(host, corpus, settings, **options):
    """Each host has a copy of the corpus, in a place of its own."""
    own = shutil.copy(corpus, host.home)
    return host.start("train", own, "--name", "shared", "--cluster", *flags(settings), **options)


async def run_of(chief):
    folder = chief.home / "runs" / "shared"
    await until((folder / "run.json").exists)
    return await client.open_run(folder)


async def nothing_is_left(hosts):
    await until(lambda: not any(host.pids() for host in hosts), "all processes to end")


async def test_two_hosts_equal_two_towers_across_a_pause_and_the_loss_of_one(hosts, corpus):
    settings = ENDLESS | SGD
    chief, follower = (train(host, corpus, settings) for host in hosts)
    run = await run_of(hosts[0])
    status = await reaches(run, "running", step=30)
    assert status.devices == ("alpha CPU 0", "beta CPU 0")

    paused = (await run.pause()).step
    towers = events(run, Step)[-1].towers
    assert [(tower.device, tower.rows) for tower in towers] == [
        ("alpha CPU 0", (0, 4)),
        ("beta CPU 0", (4, 8)),
    ]
    assert all(tower.loss and tower.busy and tower.memory for tower in towers)
    with pytest.raises(client.InputError, match="cannot change as it runs"):
        await run.move(client.Request(towers=2))
    assert (await run.resume()).step == paused
    await reaches(run, "running", step=paused + 5)

    hosts[1].kill()
    assert "host beta has gone" in expect_exit(chief, 1)
    expect_exit(follower, -9)
    await nothing_is_left(hosts)

    limit = {"train.steps": (await run.status()).step + 10}
    alone = hosts[0].start("resume", "shared", "--towers", 2, *flags(limit))
    peer = await client.train(corpus, devices=client.Request(towers=2), settings=settings | limit)
    expect_exit(alone, 0)
    assert (await peer.wait()).state == "done"
    assert events(run, Started)[-1].step >= paused
    assert difference(arrays(run), arrays(peer)) < 1e-5


NAMED_MODEL = """
import keras

def build():
    ids, size = keras.Input((3,), name="ids", dtype="int64"), keras.Input((2,), name="size")
    x = keras.layers.Flatten()(keras.layers.Embedding(9, 2)(ids))
    x = keras.layers.Concatenate()([x, size])
    outputs = {"kind": keras.layers.Dense(1, "sigmoid")(x), "price": keras.layers.Dense(1)(x)}
    model = keras.Model([ids, size], outputs)
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9),
                  {"kind": "binary_crossentropy", "price": "mse"}, metrics={"kind": ["auc"]})
    return model
"""


@pytest.mark.soak
async def test_a_compiled_model_of_named_arrays_ends_alike_on_two_hosts(hosts, tmp_path):
    random, data = np.random.default_rng(0), tmp_path / "rows.npz"
    ids, size = random.integers(9, size=(90, 3)), random.normal(size=(90, 2))
    np.savez(data, ids=ids, size=size, y_kind=ids[:, 0] > 5, y_price=size[:, :1] / 2)
    (model := tmp_path / "net.py").write_text(NAMED_MODEL)
    settings = {"model.name": str(model), "train.steps": 12, "train.batch_size": 8}
    settings |= {"gate.policy": "off", "frames.class_weight": "balanced"}
    words = ("train", "--data", data, "--name", "shared", "--cluster", *flags(settings))
    for command in [host.start(*words) for host in hosts]:
        expect_exit(command, 0)
    run, peer = await run_of(hosts[0]), await client.train(data=data, settings=settings)
    assert (await peer.wait()).state == "done"
    assert difference(arrays(run), arrays(peer)) < 1e-5
    scores, expected = (events(each, Decision)[-1].scores for each in (run, peer))
    assert "kind_auc" in scores and scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.soak
async def test_parameter_servers_learn_from_both_hosts(hosts, corpus):
    settings = TINY | {"train.mode": "downpour", "train.steps": 50, "optimizer.lr": 0.02}
    for command in [train(host, corpus, settings) for host in hosts]:
        assert "reached step 50" in expect_exit(command, 0)
    await nothing_is_left(hosts)
    run = await run_of(hosts[0])
    first, *_, last = events(run, Decision)
    assert last.best_loss < first.valid_loss / 2
    updates = {tower.device: tower.updates for tower in events(run, Step)[-1].towers}
    assert list(updates) == ["alpha CPU 0", "beta CPU 0"] and min(updates.values()) > 10
    assert sum(updates.values()) == 2 * last.step


@pytest.mark.parametrize(
    ("text", "settings", "named"),
    [
        (b".", {}, "the data"),
        (b"", {"optimizer.lr": 0.5}, "optimizer.lr (0.5 there, 0.1 here)"),
    ],
)
async def test_hosts_that_disagree_are_refused(hosts, corpus, tmp_path, text, settings, named):
    (tmp_path / "other.txt").write_bytes(corpus.read_bytes() + text)
    chief = train(hosts[0], corpus, TINY | SGD)
    follower = train(hosts[1], tmp_path / "other.txt", TINY | SGD | settings)
    assert f"host beta differs from the chief in {named}" in expect_exit(follower, 2)
    assert named in expect_exit(chief, 1)
    await nothing_is_left(hosts)


async def test_a_host_that_waits_in_vain_says_for_whom(hosts, corpus):
    waiting = TINY | {"cluster.wait": 1}
    assert "only 1 of 2 hosts came in 1 s (missing: task 1)" in expect_exit(
        train(hosts[0], corpus, waiting), 1
    )
    assert f"no chief at {ADDRESSES[0]} after 1 s" in expect_exit(
        train(hosts[1], corpus, waiting), 1
    )
    chief = hosts[0].start("resume", "shared", "--cluster", "--set", "cluster.wait=300")
    run = await run_of(hosts[0])
    await until(lambda: waits(run))
    await run.stop()
    assert "before all hosts had come" in expect_exit(chief, 3)


async def waits(run):
    return (await run.status()).phase == "waiting for hosts: 1 of 2 are here"


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["mirrored", "downpour"])
async def test_a_cluster_restarts_is_preempted_resumes_and_outlives_no_cut(hosts, corpus, mode):
    settings = ENDLESS | {"train.mode": mode, "cluster.timeout": 10, "sample.length": 20}
    chief, follower = (train(host, corpus, settings) for host in hosts)
    run = await run_of(hosts[0])
    await reaches(run, "running", step=10)
    restarted = await run.set({"model.dropout": 0.1})
    await reaches(run, "running", step=restarted.step + 10)

    follower.terminate()
    assert "stopped by SIGTERM on beta" in expect_exit(follower, 3)
    expect_exit(chief, 3)
    stopped = (await run.status()).step

    chief, follower = (host.start("resume", "shared", "--cluster") for host in hosts)
    await until(lambda: len(events(run, Started)) == 3)
    assert events(run, Started)[-1].step == stopped
    os.kill((await reaches(run, "running", step=stopped + 10)).pid, signal.SIGTERM)
    for command in (chief, follower):
        assert "stopped by SIGTERM" in expect_exit(command, 3)

    chief, follower = (host.start("resume", "shared", "--cluster") for host in hosts)
    await until(lambda: len(events(run, Started)) == 4)
    await reaches(run, "running")
    hosts[1].unplug()
    assert "host beta has been silent for 10 s" in expect_exit(chief, 1)
    assert "the chief, alpha, has been silent for 10 s" in expect_exit(follower, 1)
    await nothing_is_left(hosts)


@pytest.mark.soak
async def test_a_ps_task_holds_the_weights_and_ends_with_a_killed_chief(hosts, corpus):
    cluster = {"chief": ADDRESSES[:1], "ps": ADDRESSES[1:]}
    settings = ENDLESS | {"train.mode": "downpour", "downpour.average_from": 5}
    chief, server = (
        train(host, corpus, settings, cluster=cluster, task={"type": job, "index": 0})
        for host, job in zip(hosts, cluster, strict=True)
    )
    run = await run_of(hosts[0])
    await until(lambda: len(events(run, Decision)) > 1)
    assert events(run, Decision)[1].accepted and (await run.status()).devices == ("alpha CPU 0",)
    hosts[0].kill()
    expect_exit(chief, -9)
    assert "the chief, alpha, has gone" in expect_exit(server, 1)
    await nothing_is_left(hosts)


WITH_METRICS = """
import keras

def build():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    counts = [keras.metrics.TruePositives(name="found"), keras.metrics.FalseNegatives(name="lost")]
    model.compile("sgd", "binary_crossentropy", metrics=counts)
    return model
"""


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["mirrored", "downpour"])
async def test_metrics_count_the_rows_of_both_hosts_once(hosts, tmp_path, mode):
    data, model = tmp_path / "rows.npz", tmp_path / "net.py"
    np.savez(data, x=np.random.default_rng(0).normal(size=(17, 2)), y=np.arange(17) % 4 == 0)
    model.write_text(WITH_METRICS)
    settings = {"model.name": model, "train.mode": mode, "train.steps": 3, "train.batch_size": 8}
    settings["optimizer.name"] = "sgd"  # parameter servers cannot run the compiled one
    words = ("train", "--data", data, "--valid", data, "--name", "shared", "--cluster")
    for command in [host.start(*words, *flags(settings)) for host in hosts]:
        expect_exit(command, 0)
    run = await run_of(hosts[0])
    last = events(run, Decision)[-1]
    assert last.scores["found"] + last.scores["lost"] == 5
    assert [one.count for one in last.targets[0].classes] == [12, 5]
    assert sum(step.metrics["found"] + step.metrics["lost"] for step in events(run, Step)) == 5
