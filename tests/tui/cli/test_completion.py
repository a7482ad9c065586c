import os
import subprocess

import pytest
from typer.main import get_command

from gputui.tui.cli import completion
from gputui.tui.cli.root import app
from support.command import gputui


def bash(*words):
    return {
        "_GPUTUI_COMPLETE": "complete_bash",
        "COMP_WORDS": "\n".join(["gputui", *words]),
        "COMP_CWORD": str(len(words)),
    }


def test_early_completion_covers_every_command_that_takes_a_run():
    commands = get_command(app).commands.items()
    taking = {name for name, c in commands if c.params and c.params[0].metavar in ("RUN", "RUN...")}
    assert taking == completion.RUN_COMMANDS


def test_run_names_come_without_the_engine_being_imported(record):
    record("prose"), record("poems"), record("other")
    done = gputui(env=os.environ | bash("stop", "p") | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.split() == ["poems", "prose"]
    assert "typer" in done.stderr
    assert "numpy" not in done.stderr


def test_run_names_also_come_after_an_option(record):
    record("prose")
    assert gputui(env=os.environ | bash("watch", "--headless", "")).stdout == "prose\n"


@pytest.mark.parametrize("name", ["my run", "a;$(touch x) 'é' \\*"])
def test_what_bash_puts_on_the_line_means_the_name(record, tmp_path, name):
    record(name)
    offered = gputui(env=os.environ | bash("watch", "")).stdout
    echoed = subprocess.check_output(["bash", "-c", f"printf '<%s>' {offered}"], cwd=tmp_path)
    assert echoed.decode() == f"<{name}>"


@pytest.mark.parametrize(
    ("shell", "expected"),
    [("zsh", """_arguments '*: :(("prose"))'\n"""), ("fish", 'pr"se\nprose\n')],
)
def test_zsh_and_fish_get_the_names_that_they_can_take(record, shell, expected):
    record("prose"), record('pr"se')
    asked = {"_GPUTUI_COMPLETE": f"complete_{shell}", "_TYPER_COMPLETE_ARGS": "gputui watch pr"}
    asked["_TYPER_COMPLETE_FISH_ACTION"] = "get-args"
    assert gputui(env=os.environ | asked).stdout == expected
