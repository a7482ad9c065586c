"""The base of the guard and the gate of a script, which judge its training and may undo some."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from gputui.engine.jobs import JobRecord
from gputui.engine.tasks.script.agents import Agents
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.messages import Copied
from gputui.engine.tasks.script.ranks import RankGroup
from gputui.engine.tasks.script.steps import ScriptStep


class Supervisor:
    """Is told what the script does, and acts on it by scheduling actions with `agents.group`."""

    def __init__(self, agents: Agents, config: ScriptRunConfig) -> None:
        self._agents = agents
        self._config = config

    @property
    def lr_factor(self) -> float:
        """What it multiplies the learning rate by."""
        return 1.0

    @property
    def stop_reason(self) -> str | None:
        """Why the run is done early, once that is so."""
        return None

    def limit(self, group: RankGroup) -> int | None:
        """Return the last step that the ranks may finish before it has judged more, if any."""
        return None

    def configure(self, config: ScriptRunConfig, touched: Collection[str]) -> Iterator[JobRecord]:
        """Take up new settings. `touched` has the keys that the user has just set."""
        self._config = config
        return iter(())

    def begin_group(self, step: int) -> Iterator[JobRecord]:
        """New ranks count on from `step`. They have no copies of their weights."""
        return iter(())

    def resume(self) -> None:
        """A pause has ended, because the run goes on or is being stopped."""

    def observe_step(self, step: ScriptStep) -> Iterator[JobRecord]:
        return iter(())

    def observe_validation(self, step: int, figures: Mapping[str, float]) -> Iterator[JobRecord]:
        return iter(())

    def observe_copy(self, rank: int, copied: Copied) -> Iterator[JobRecord]:
        return iter(())

    def finish(self) -> Iterator[JobRecord]:
        """The command has ended. Say so if what the user asked for never applied."""
        return iter(())

    def save(self) -> dict[str, Any]:
        """Return the state that a resume needs, as JSON."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Take up what `save` returned."""
