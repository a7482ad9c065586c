"""What a script run records when it is made: the environment that its command starts in."""

from typing import Self

import msgspec

from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.environment import Environment


class ScriptRecord(msgspec.Struct, frozen=True, tag="script", tag_field="task"):
    """The data record of a script run. The script reads its own data, so none is prepared."""

    environment: Environment

    @property
    def stored(self) -> list[StoredFile]:
        return []

    def reread(self, config: ScriptRunConfig, on_progress: OnProgress) -> Self:
        return self


ScriptRun = RunSpec[ScriptRunConfig, ScriptRecord]
