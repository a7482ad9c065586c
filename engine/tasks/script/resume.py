"""What a script run keeps for a resume, and so what a stop would lose."""

import os
from pathlib import Path
from typing import Any

import msgspec

from gputui.engine.tasks.script.agents import Agents
from gputui.engine.tasks.script.config import ScriptConfig
from gputui.engine.tasks.script.messages import Saved


class ScriptState(msgspec.Struct):
    """What a script run's checkpoint holds. The weights are in the script's own checkpoints."""

    saved: Saved | None = None
    """The newest of those."""
    seconds: float = 0.0
    prints_its_steps: bool = True
    """Whether a step that the script prints is the run's step, and not a count within an epoch."""
    supervisors: dict[str, dict[str, Any]] = {}

    def find_saved_in(self, run_folder: Path) -> None:
        """Follow a checkpoint that lies in the run's folder, if that has been renamed or moved."""

        def moved(value: Any) -> Any:
            _, own, rest = str(value).rpartition("/script-checkpoints/")
            return path if own and os.path.exists(path := f"{run_folder}{own}{rest}") else value

        if saved := self.saved:
            details = {name: moved(value) for name, value in saved.details.items()}
            self.saved = msgspec.structs.replace(saved, path=moved(saved.path), details=details)


def describe_resume(state: ScriptState, script: ScriptConfig) -> str:
    """Say what a resume does, in words that follow "a resume"."""
    if state.saved:
        return f"goes on from the script's checkpoint of step {state.saved.step:,}"
    if script.resume_args:
        return "adds script.resume_args to the command"
    return "runs the command again from its beginning, since script.resume_args is not set"


def lost_by_stop(state: ScriptState, script: ScriptConfig, agents: Agents) -> str:
    """Return the work that stopping the running script would lose, or an empty string for none."""
    if not agents.obstacle("resume"):
        by_epoch = agents.description.resumes_from == "epoch"
        return "the steps of the present epoch" if by_epoch else ""
    if state.saved:
        return f"the work since its checkpoint of step {state.saved.step:,}"
    if script.resume_args:
        return "the work since the script last saved"
    return "all that the script has not saved itself, since a resume starts it from its beginning"
