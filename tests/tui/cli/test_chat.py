"""Uses a tiny fine-tuned model, through the installed command, the client and the dashboard."""

import asyncio
import contextlib
import json
import math

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.events import Answers, Decision
from support.chats import TUNING, write_chats
from support.command import gputui
from support.runs import events, flags, kill_workers
from support.terminal import Terminal
from support.tiny_models import write_tiny_model
from support.waiting import DEADLINE, until

soak = pytest.mark.soak


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tuned")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUTUI_HOME", str(path / "home"))
        yield path
    kill_workers(path / "home")


@pytest.fixture(scope="module")
def run(folder):
    chats, base = write_chats(folder / "chats.jsonl"), write_tiny_model(folder / "base")
    settings = flags(TUNING | {"train.steps": 12})
    gputui("train", chats, "--base", base, "--valid", chats, "--headless", *settings)
    return asyncio.run(client.open_run("chats"))


def test_a_byte_model_cannot_chat(record, refused, tmp_path):
    record("prose")
    assert "`gputui sample` continues a text" in refused("chat", "prose", cwd=tmp_path).stderr


def test_an_empty_base_is_refused(home, corpus, refused, tmp_path):
    assert "--base is empty" in refused("train", corpus, "--base", "", cwd=tmp_path).stderr


@soak
async def test_a_conversation_streams_stops_and_keeps_its_history(run):
    async with contextlib.aclosing(run.conversation()) as conversation:
        pieces = []
        whole = await conversation.chat("say cat", 30, temperature=0, on_text=pieces.append)
        assert len(pieces) > 1 and b"".join(pieces) == whole.text
        stopped = await conversation.sample(
            b"the", 10**7, temperature=0, on_text=lambda _: conversation.stop_writing()
        )
        assert 0 < len(stopped.text) < 10**6
        conversation.stop_writing()  # too late, and so of no effect
        assert (await conversation.chat("say cat", 30, temperature=0)).text == whole.text
        with pytest.raises(client.InputError, match="must end with a message of the user's"):
            await conversation.chat([{"role": "system", "content": "hello"}])
    assert len(events(run, Answers)[-1].pairs) == 3


@soak
def test_piped_lines_are_one_conversation_until_it_starts_afresh(run):
    lines = "say cat\r\nsay cat\r\n/new\r\nsay cat\r\n"
    done = gputui("chat", run.name, "--temperature", 0, "--length", 12, input="\ufeff" + lines)
    first, second, third = done.stdout.splitlines()
    assert first == third != second


@soak
async def test_ctrl_c_stops_an_answer_and_the_conversation_goes_on(run):
    words = ("chat", "--temperature", "0", "--length", "1000000")
    with Terminal(run, words=words) as terminal:
        await until(lambda: "\n> " in terminal.text(), "the prompt", DEADLINE)
        for _ in range(2):
            enough = len(terminal.output) + 100
            await terminal.send(b"say cat\r")
            await until(lambda enough=enough: terminal.text() and terminal.output[enough:])
            await terminal.send(b"\x03")
            await until(lambda: terminal.text().rstrip().endswith("\n>"), "the next prompt")
        await terminal.send(b"\x04")
        assert await terminal.exit_code() == 0


@soak
def test_evaluate_agrees_with_validation(run, folder):
    scores = json.loads(gputui("evaluate", run.name, folder / "chats.jsonl", "--json").stdout)
    best = min(events(run, Decision), key=lambda decision: decision.valid_loss)
    assert scores["loss"] == pytest.approx(best.valid_loss, rel=1e-5)
    assert scores["bits_per_byte"] == pytest.approx(best.scores["bits_per_byte"], rel=1e-5)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]))
    assert "bits a byte" in gputui("status", run.name).stdout


@soak
def test_a_lines_features_do_not_depend_on_its_batch(run, folder):
    lines = ["the cat", "", "hello " * 400, *["what is it on"] * 8, "the cat"]
    (folder / "lines.txt").write_text("\n".join(lines))
    done = gputui("embed", run.name, folder / "lines.txt", "-o", folder / "features.npy")
    features = np.load(folder / "features.npy")
    assert features.shape == (12, 32) and np.isfinite(features).all()
    np.testing.assert_allclose(features[3], features[10], atol=1e-5)
    assert not np.allclose(features[0], features[3])
    assert "read only the first 256 tokens of 1 line, first at line 3" in done.stderr


@soak
async def test_the_dashboard_chats_and_finds_a_steps_batch(run, dashboard):
    async with dashboard(run, (120, 40)) as viewer:
        await viewer.sees("base", "LatestAnswers")
        await viewer.press("a", *"hello", "enter")
        await viewer.sees("message hello")
        await viewer.sees("answered by step", deadline=DEADLINE)
        await viewer.press("escape", "c", "left", "enter")
        await viewer.sees("chats.jsonl")
