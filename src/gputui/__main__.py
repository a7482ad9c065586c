"""`python -m gputui`."""

from gputui.tui.cli import main

main()
