"""The gate of a script."""

from gputui.engine.tasks.script.supervisor import Supervisor


class ScriptGate(Supervisor):
    """The gate of a script."""

    @property
    def best(self) -> tuple[float | None, dict[str, float | None]]:
        """The best validation loss so far, and the other figures of that round."""
        return None, {}
