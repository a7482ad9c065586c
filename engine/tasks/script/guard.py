"""The guard of a script."""

from gputui.engine.tasks.script.supervisor import Supervisor


class ScriptGuard(Supervisor):
    """The guard of a script."""
