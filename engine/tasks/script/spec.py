"""The script task, as the registry sees it."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, ClassVar

import msgspec

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.report import DataReport
from gputui.engine.jobs import Job
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.script import resumability
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.data import ScriptRecord, ScriptRun
from gputui.engine.tasks.script.environment import Environment
from gputui.engine.tasks.script.gate_metric import GateMetric
from gputui.engine.tasks.script.provenance import read_code
from gputui.engine.tasks.script.readers import names
from gputui.engine.tasks.script.traits import TRAITS
from gputui.engine.tasks.spec import JobContext, TaskSpec

_OWN_WEIGHTS = "{run} is a script run, whose weights are in checkpoints of its own"


class ScriptSpec(TaskSpec[ScriptRunConfig, ScriptRecord]):
    """Runs any command, in the user's own folder and environment."""

    traits = TRAITS
    config_type = ScriptRunConfig
    data_type = ScriptRecord
    input_keys = ("script.command",)
    command = "run"
    command_keys = ("script.command", "script.resume_args")
    refusals: ClassVar = {
        "accept": _OWN_WEIGHTS,
        "evaluate": _OWN_WEIGHTS,
        "export_model": _OWN_WEIGHTS,
        "multihost": "gputui runs a script on one host",
        "trial_step": "gputui cannot take a single step of a script",
        "verify": _OWN_WEIGHTS,
        "worst_batch": "a script reads its own data, so gputui cannot show a batch",
    }

    def check_request(self, values: Values) -> None:
        if not values.get("script.command"):
            raise InputError("say what to run, as in `gputui run -- python train.py`")

    def prepare(
        self, values: Values, devices: Sequence[Device], on_progress: OnProgress
    ) -> ScriptRun:
        asks_for_gate = any(key.startswith("gate.") for key in values)
        defaults = {
            "gate.policy": "halving" if asks_for_gate else "off",
            "gate.patience": 0,
            "guard.policy": "warn",
        }
        folder = text_to_path(values.get("script.folder") or ".")
        config = keys.build(
            ScriptRunConfig, defaults | values | {"script.folder": path_to_text(folder)}
        )
        _check_startable(config.script.command[0], folder)
        code = read_code(folder, config.script.command)
        diff = cache.store("the uncommitted changes", [code.diff]) if code.diff else None
        return RunSpec(config, ScriptRecord(Environment.record(os.environ), code.version, diff))

    def check_yielding(self, config: ScriptRunConfig) -> list[str]:
        script, title = config.script, _title(config.script.command)
        if script.resume_args:
            return []
        verdict = resumability.judge_source(script.command, text_to_path(script.folder))
        if verdict == "no":
            raise InputError(
                f"--yield needs a script that can resume, and {title} uses none of Trainer, "
                f"Lightning and Keras. {resumability.HOW_TO_RESUME}"
            )
        doubt = (
            f"warning: the source of {title} does not show that it can resume. Until it trains in "
            "a way that can, it starts again from its beginning each time that it yields"
        )
        return [doubt] if verdict == "unknown" else []

    def default_name(self, config: ScriptRunConfig) -> str:
        return PurePath(_title(config.script.command)).stem

    def report_on_data(self, report: DataReport, spec: ScriptRun, towers: int) -> None:
        report.add_line("command", " ".join(spec.config.script.command))
        report.add_line("folder", spec.config.script.folder)

    def check_elastic(self, config: ScriptRunConfig) -> None:
        raise InputError(
            "a script takes no range of towers, since only it knows how to divide its batches: "
            "give --towers one number, and add --yield to make way for others"
        )

    def describe_model(self, config: ScriptRunConfig, devices: Sequence[Device]) -> tuple[str, str]:
        return _title(config.script.command), "script"

    def describe_command(self, config: ScriptRunConfig) -> str:
        return shlex.join(config.script.command)

    def find_metric(self, objective: str, reported: Collection[str]) -> str | None:
        name = names.normalise(objective)
        validation = GateMetric(name, False).find(filter(names.is_validation, reported))
        return validation or (name if name in reported else None)

    def data_for_trial(self, prepared: ScriptRecord, first: ScriptRecord) -> ScriptRecord:
        """Keep the environment of the shell that made the sweep, whichever has resumed it."""
        return msgspec.structs.replace(prepared, environment=first.environment)

    def can_resume_from(self, config: ScriptRunConfig, state: Mapping[str, Any]) -> bool:
        return bool(config.script.resume_args or state.get("saved"))

    def build_job(self, spec: ScriptRun, context: JobContext) -> Job:
        from gputui.engine.tasks.script.job import ScriptJob

        return ScriptJob(spec, context)


def _check_startable(program: str, folder: Path) -> None:
    """Refuse now what would otherwise fail after a wait in the queue."""
    if not folder.is_dir():
        raise InputError(f"script.folder: there is no folder {folder}")
    if shutil.which(folder / program if "/" in program else program):
        return
    if program and (folder / program).is_file():
        how = f"python {program}" if program.endswith(".py") else f"./{program}, after chmod +x"
        raise InputError(f"{program} cannot be run by that name: try `gputui run -- {how}`")
    hint = (
        ". For a line of shell, use `gputui run -- sh -c '...'`"
        if " " in program or "=" in program
        else ""
    )
    raise InputError(f"command not found: {program!r}{hint}")


def _title(command: Sequence[str]) -> str:
    """Return the script's file name or module, or else the program's name."""
    for previous, word in zip(("", *command), command, strict=False):
        if previous != "-c" and re.fullmatch(r"[^=]+\.(py|sh|R|jl|lua)", word):
            return PurePath(word).name
        if previous == "-m" and not word.startswith("torch.distributed"):
            return word.rpartition(".")[2]
    return PurePath(command[0]).name


TASK = ScriptSpec()
