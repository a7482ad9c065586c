"""The `gputui` command. Each module here holds one group of subcommands, and `root` joins them.

This module imports little, since the shell runs it at each press of tab.
"""

from gputui.engine.startup import gc_frozen
from gputui.tui.cli import completion


def main() -> None:
    completion.complete_run_name_early()
    with gc_frozen():
        from gputui.tui.cli import root

    root.run()
