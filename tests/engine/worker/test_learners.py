"""A real worker in downpour mode."""

import psutil
import pytest

from gputui.engine import client
from gputui.engine.events import Decision, Notice, Step
from support.runs import ENDLESS, arrays, events, prose, reaches
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

MODEL = """\
import itertools, threading
import keras, tensorflow as tf

calls = itertools.count()

def trouble(x):
    call = next(calls)
    if call == 20:
        raise RuntimeError("fell off the bus")
    if call == 40:
        threading.Event().wait()
    return x

class Unlucky(keras.Layer):
    def call(self, x, training=False):
        return tf.ensure_shape(tf.numpy_function(trouble, [x], x.dtype), x.shape) if training else x

def build(inputs, outputs):
    return keras.Sequential([Unlucky(), keras.layers.Embedding(inputs, outputs)])
"""


async def test_a_run_loses_two_learners_obeys_commands_and_ends(tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    (corpus := tmp_path / "prose.txt").write_bytes(prose())
    settings = ENDLESS | {"model.name": tmp_path / "net.py", "train.mode": "downpour"}
    settings |= {"downpour.timeout": 8, "gate.policy": "off"}
    run = await client.train(corpus, devices=client.Request(towers=4), settings=settings)
    pid = (await reaches(run, "running", step=40)).pid
    assert psutil.Process(pid).net_connections("all") == []

    step = (await run.pause()).step
    assert arrays(run)["optimizer/iteration"] == 4 * step
    troubles = sorted(str(tower.trouble) for tower in events(run, Step)[-1].towers)
    assert troubles == ["None", "None", "failed", "timed out"]
    said = "\n".join(notice.text for notice in events(run, Notice))
    assert "fell off the bus" in said and "gave no update in 8 s" in said

    await run.resume()
    corpus.write_bytes(prose(7000))
    await run.reload()
    step = (await run.pause()).step
    await run.set({"train.steps": step + 30})
    await run.resume()
    assert (await run.wait()).state == "done"
    assert arrays(run)["optimizer/iteration"] == 4 * (step + 30)
    assert events(run, Decision)[-1].valid_loss < events(run, Decision)[0].valid_loss
    await until(lambda: not psutil.pid_exists(pid), "the worker to go, with its hung thread")
