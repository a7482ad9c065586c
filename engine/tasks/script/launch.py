"""Starts a run's command, for the first time or as a resume."""

import shlex
import shutil
from pathlib import Path

import msgspec

from gputui.engine.files import text_to_path
from gputui.engine.tasks.script.agent import channel
from gputui.engine.tasks.script.data import ScriptRun
from gputui.engine.tasks.script.messages import Saved
from gputui.engine.tasks.script.process import ScriptProcess
from gputui.engine.tasks.spec import JobContext


def make_agent_folder(run_folder: Path) -> Path:
    """Make the empty folder through which the agents of one start will reach the worker."""
    folder = run_folder / "agent"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    return folder


def start(
    spec: ScriptRun, context: JobContext, agent_folder: Path, *, resuming: bool, saved: Saved | None
) -> tuple[ScriptProcess, list[str]]:
    """Start the command, to go on from `saved` if that is given. Also returns notices."""
    script, environment = spec.config.script, spec.data.environment
    command = [*script.command, *(script.resume_args if resuming else ())]
    notices = [f"running {shlex.join(command)} in {script.folder}"]
    if missing := environment.missing():
        notices.append(
            f"{', '.join(missing)} is not set: a run does not store secrets, so set it in the "
            "shell that resumes the run"
        )
    if saved:
        point = {"path": saved.path, "step": saved.step, "details": saved.details}
        (agent_folder / channel.RESUME).write_bytes(msgspec.json.encode(point))
    process = ScriptProcess(
        command,
        folder=text_to_path(script.folder),
        environment=environment.for_script(context.devices, agent_folder),
        scratch_folder=agent_folder,
        held_descriptors=context.held_descriptors,
    )
    return process, notices
