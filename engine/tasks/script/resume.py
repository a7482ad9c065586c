"""What a script run keeps for a resume, and so what a stop would lose."""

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
