"""What a script run records when it is made: its environment, and the state of its code."""

from typing import Self

import msgspec

from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.environment import Environment
from gputui.engine.tasks.script.provenance import CodeVersion


class ScriptRecord(msgspec.Struct, frozen=True, tag="script", tag_field="task"):
    """The data record of a script run. The script reads its own data, so none is prepared."""

    environment: Environment
    code: CodeVersion
    diff: StoredFile | None
    """The changes that were not committed when the run was made, as a patch."""

    @property
    def stored(self) -> list[StoredFile]:
        return [self.diff] if self.diff else []

    def reread(self, config: ScriptRunConfig, on_progress: OnProgress) -> Self:
        return self


ScriptRun = RunSpec[ScriptRunConfig, ScriptRecord]
