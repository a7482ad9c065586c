"""The `gputui` command. Each module here holds one group of subcommands, and `root` joins them.

This one imports little, since the shell runs it at each press of tab.
"""

from gputui.engine.startup import gc_frozen
from gputui.tui.cli import completion


def main() -> None:
    completion.answer_if_for_a_run()
    with gc_frozen():
        from gputui.tui.cli import root

    root.run()
