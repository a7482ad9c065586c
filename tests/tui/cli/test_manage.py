import sys

import pytest

from gputui.engine.runs.folder import RunFolder
from gputui.tui.cli import root
from support.ended_runs import ended_run


@pytest.fixture
def gputui(home, monkeypatch, capfd):
    """Runs a command in this process, and returns what it printed."""

    def run(*words, expect=0):
        monkeypatch.setattr(sys, "argv", ["gputui", *words])
        with pytest.raises(SystemExit) as stopped:
            root.run()
        printed = capfd.readouterr()
        assert stopped.value.code == expect, printed
        return printed

    return run


def left():
    return [folder.name for folder in RunFolder.all()]


def test_a_pattern_shows_what_it_deletes_and_needs_a_yes(gputui, corpus):
    for name in ("lr-1", "lr-2", "other"):
        ended_run(name, corpus)
    shown = gputui("remove", "lr-*", expect=2).err
    assert all(words in shown for words in ("lr-1  done", "lr-2  done", "It frees", "--yes"))
    assert "no run matches 'x*'" in gputui("remove", "lr-*", "x*", "--yes", expect=2).err
    assert len(left()) == 3
    done = gputui("remove", "lr-*", "lr-1", "--yes")
    assert (done.out, left()) == ("removed lr-1\nremoved lr-2\n", ["other"])
    assert "lr-2  done" in done.err


def test_a_name_that_looks_like_a_pattern_is_taken_literally(gputui, corpus):
    for name in ("a[1]", "a1", "a*"):
        ended_run(name, corpus)
    assert gputui("remove", "a*") == ("removed a*\n", "")
    gputui("remove", "a[1]")
    assert left() == ["a1"]


def test_one_live_run_keeps_all_from_being_removed(gputui, corpus, record):
    ended_run("a", corpus), record("busy")
    assert "`gputui stop busy` first" in gputui("remove", "a", "busy", expect=2).err
    assert left() == ["a", "busy"]


def test_waiting_for_several_gives_the_worst_exit_code(gputui, corpus, record):
    for state in ("done", "stopped", "failed"):
        ended_run(state, corpus, state=state)
    record("busy")
    gputui("wait", "done", "stopped", expect=3)
    assert gputui("wait", "*ed", "done", expect=1).err.count(" at step ") == 3
    assert "busy is still running" in gputui("wait", "stopped", "busy", "--timeout=0", expect=4).err
    assert gputui("stop", "done", "f*").out.count("already") == 2


def test_tags_are_added_removed_and_selected_by(gputui, corpus):
    ended_run("a", corpus), ended_run("b", corpus)
    assert gputui("tag", "a", "x", "y").out == "a  x y\n"
    assert "gputui tag a b --add z" in gputui("tag", "a", "b", "z", expect=2).err
    assert gputui("tag", "a", "b", "--add", "z", "--remove", "x").out == "a  y z\nb  z\n"
    assert gputui("tag", "tag:y").out == "a  y z\n"
    assert gputui("list", "--tag", "y").out.split()[7:9] == ["TAGS", "a"]
    assert "cannot be a tag" in gputui("tag", "*", "ok", "../up", expect=2).err
    assert gputui("rename", "a", "c").out == "renamed a to c\n"
    assert gputui("tag", "*").out == "c  y z\nb  z\n"
