"""The `gputui` command. Each module here holds one group of subcommands, and `root` joins them.

This one imports little, since the shell runs it at each press of tab.
"""

from typing import Any

from gputui.tui.cli import completion


def main() -> None:
    completion.answer_if_for_a_run()
    from gputui.tui.cli import root

    root.run()


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(name)
    from gputui.tui.cli.root import app

    return app
