import pytest

from gputui.engine import client
from gputui.engine.events import Step
from gputui.engine.runs import parent_history
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.script.messages import Saved
from gputui.engine.tasks.script.resume import ScriptState
from support.ended_runs import ended_run
from support.runs import reaches
from support.trainers import FOREVER


async def test_a_run_is_renamed_once_it_has_stopped_and_then_resumes(home, toy):
    run = await toy.start(FOREVER, name="before")
    await reaches(run, step=1)
    with pytest.raises(client.InputError, match="`gputui stop before` first"):
        await run.rename("after")
    step = (await run.stop()).step
    renamed = await run.rename("after")
    await renamed.resume({"train.steps": step + 2})
    ended = await renamed.wait()
    assert (ended.name, ended.state, ended.step) == ("after", "done", step + 2)
    assert not run.folder.exists()


async def test_a_fork_that_knows_its_parent_only_by_name_keeps_its_curve(home, corpus):
    parent = ended_run("parent", corpus)
    step = Step(step=1, loss=2.0, lr=0.1, rate=None, towers=[])
    RunFolder(parent.folder).append_to_journal([], step)
    fork = ended_run("fork", corpus, notices=["forked from parent at step 1"])
    await parent.rename("other")
    assert list(parent_history.load(RunFolder(fork.folder)).losses) == [2.0]


@pytest.mark.parametrize("name", ["taken", "", "../out", ".hidden"])
async def test_a_name_that_is_taken_or_unsafe_is_refused(home, corpus, name):
    run, _ = ended_run("mine", corpus), ended_run("taken", corpus)
    with pytest.raises(client.InputError, match=r"is taken|cannot name a run"):
        await run.rename(name)
    assert [folder.name for folder in RunFolder.all()] == ["mine", "taken"]


def test_a_scripts_checkpoint_is_found_in_the_renamed_folder(tmp_path):
    moved = tmp_path / "after" / "script-checkpoints" / "step-3"
    moved.mkdir(parents=True)
    state = ScriptState(saved=Saved(path=str(moved).replace("/after/", "/before/"), step=3))
    state.find_saved_in(tmp_path / "after")
    assert state.saved.path == str(moved)
