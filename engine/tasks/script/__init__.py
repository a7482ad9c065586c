"""The script task: any command as a run, watched and steered with no change to it.

The worker starts the command under `reaper`, reads its output from a pseudo-terminal, and talks
through named pipes to the `agent` that Python loads into each of the command's processes.
"""
