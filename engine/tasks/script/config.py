"""The config keys of a script run."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from msgspec import field

from gputui.engine.config.parsers import PATH, Parser
from gputui.engine.config.schema import Config, Section, fixed, live
from gputui.engine.tasks.script import gate_metric
from gputui.engine.training.config import GateConfig, GuardConfig


def _parse_words(value: Any, base: Path) -> tuple[str, ...] | None:
    try:
        words = value if isinstance(value, list | tuple) else shlex.split(str(value))
        if all(isinstance(word, str | int | float | Path) for word in words):
            checked = tuple(str(word).encode().decode() for word in words)
            return None if any("\0" in word for word in checked) else checked
    except ValueError:  # an unclosed quote, or bytes that are not UTF-8
        pass
    return None


_WORDS = Parser(_parse_words, expects="a list of words in UTF-8, or text quoted as for a shell")


class ScriptConfig(Section, frozen=True):
    """The `script` keys: what is run, and how it is steered."""

    command: Annotated[tuple[str, ...], fixed("the program and its arguments", parser=_WORDS)] = ()
    folder: Annotated[str, fixed("where the command starts", sized=True, parser=PATH)] = ""
    lr_scale: Annotated[float, live("multiplies whatever learning rate the script sets", ge=0)] = (
        1.0
    )
    resume_args: Annotated[
        tuple[str, ...], live("words added to the command when it is resumed", parser=_WORDS)
    ] = ()
    save_timeout: Annotated[
        float, live("seconds that a stop waits for the script to save", ge=0, le=10**6)
    ] = 300.0
    kill_timeout: Annotated[
        float, live("seconds that a stop waits between SIGTERM and SIGKILL", ge=0, le=10**6)
    ] = 10.0


class ScriptRunConfig(Config, frozen=True):
    """The config of a script run."""

    UNUSED_KEYS = ("elastic.idle_seconds", "elastic.idle_moves")

    script: ScriptConfig = field(default_factory=ScriptConfig)
    guard: GuardConfig = field(default_factory=GuardConfig)
    gate: GateConfig = field(default_factory=GateConfig)

    def check(self) -> None:
        gate_metric.parse(self.gate.metric)
