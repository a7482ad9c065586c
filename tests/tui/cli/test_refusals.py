"""Bad input exits 2 with one message, before TensorFlow loads, and changes nothing."""

import os
import subprocess

import pytest

from gputui.engine.runs.folder import RunFolder
from gputui.tui.cli.root import app
from support.command import gputui
from support.runs import GPUTUI, prose
from support.specs import make_spec


@pytest.fixture
def decoy(tmp_path, monkeypatch):
    """Makes any new process fail if it imports TensorFlow."""
    (tmp_path / "decoy").mkdir()
    (tmp_path / "decoy/tensorflow.py").write_text("raise SystemExit('TensorFlow was loaded')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "decoy"), prepend=os.pathsep)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train nothing.txt", "nothing.txt does not exist"),
        ("train empty.txt", "empty.txt is empty"),
        ("train bare", "bare is empty"),
        ("train", "no corpus given"),
        ("train 100.txt", "too small"),
        ("train 100.txt --set train.batch_size=8 --set train.seq_length=32", "at least 257"),
        ("train ok.txt --valid nothing.txt", "nothing.txt does not exist"),
        ("train ok.txt --set train.stpes=3", "did you mean train.steps"),
        ("train ok.txt --set train.steps=many", "train.steps must be a whole number"),
        ("train ok.txt --config bad.toml", "bad.toml: optimizer.lr must be a number"),
        ("train ok.txt --config nothing.toml", "nothing.toml"),
        ("train ok.txt --name taken", "already exists"),
        ("train ok.txt --name ../up", "cannot name a run"),
        ("train ok.txt --towers 3 --set train.batch_size=2", "3 towers cannot share"),
        ("train ok.txt --gpus 0", "no GPU is visible"),
        ("train ok.txt --headless --detach", "give one of them"),
        ("train [/b]\x1b[2J\udcff", "[/b]\\x1b[2J\\xff does not exist"),
        ("status takem", "did you mean 'taken'"),
        ("remove bare", "no run named"),
        ("set taken model.name=gru", "model.name cannot change"),
        ("resume taken --set optimizer.lr=nan", "optimizer.lr must be"),
        ("pause taken", "nothing to pause"),
        ("sample taken", "no checkpoint yet"),
        ("export taken", "say what to export"),
        ("export taken --metrics no/where.csv", "cannot write no/where.csv"),
    ],
)
def test_bad_input_is_refused(words, message, refused, home, tmp_path, corpus, decoy):
    files = {
        "empty.txt": b"",
        "100.txt": prose(100),
        "ok.txt": prose(),
        "bad.toml": b"optimizer.lr='a'",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "bare").mkdir()
    with RunFolder.create("taken", make_spec(corpus), exact=True):
        before = contents(home / "runs")

    done = refused(*words.split(" "), cwd=tmp_path)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert contents(home / "runs") == before


def test_a_closed_stdout_ends_a_command_quietly(home):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run([GPUTUI, "list", "--json"], stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_every_command_and_every_parameter_has_help():
    from typer.main import get_command

    commands = get_command(app).commands
    listing = gputui("--help").stdout
    assert len(commands) >= 15
    for name, command in commands.items():
        assert f"  {name} " in listing
        assert command.help and all(parameter.help for parameter in command.params), name
    assert "...\n" not in listing.partition("Commands:")[2]


def test_even_the_last_check_of_a_new_run_needs_no_tensorflow(corpus, home, decoy):
    done = gputui("train", corpus, "--towers", 3, "--set", "train.batch_size=2", expect=2)
    assert "3 towers cannot share" in done.stderr and done.stderr.count("\n") == 1
