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
from gputui.engine.tasks.script.provenance import read_code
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
    notices += _record_code(spec, context.folder.source, resuming=resuming)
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


def _record_code(spec: ScriptRun, target: Path, *, resuming: bool) -> list[str]:
    """Write down the code of this start in a numbered file, and return notices about it."""
    script = spec.config.script
    version, diff, notices = read_code(text_to_path(script.folder), script.command)
    if changes := spec.data.code.differences(version):
        when = "since the run was made" if resuming else "while the run was queued"
        notices.append(f"the code has changed {when}, and runs as it is now: {', '.join(changes)}")
    if version.commit:
        target.mkdir(exist_ok=True)
        patch = target / f"start{len(list(target.glob('start*.patch'))) + 1}.patch"
        patch.write_bytes(f"Changes to commit {version.commit}\n\n".encode() + diff)
        changed = f", with the changes in {patch}" if diff else ""
        notices.append(f"the code is git commit {version.commit}{changed}")
    return notices
