"""Decides how far a script's ranks may go, and keeps their settings up to date."""

from collections.abc import Sequence
from math import prod

from gputui.engine.tasks.script.agents import Agents
from gputui.engine.tasks.script.messages import Set
from gputui.engine.tasks.script.supervisor import Supervisor

_LOOKAHEAD_SECONDS = 0.5
"""How far several ranks may run ahead. It bounds how late a command takes effect."""
_MIN_LOOKAHEAD_STEPS, _MAX_LOOKAHEAD_STEPS = 2, 1000
REPORT_SECONDS = 0.2
"""How long the ranks' reports may lie unread. Each time that the worker wakes, it takes a core from
a script that uses them all, and so holds up every one of the script's threads."""
_URGENT_SECONDS = REPORT_SECONDS + 0.1


class Steering:
    """Raises the ranks' limit as they advance, unless the run is paused or a supervisor lags."""

    def __init__(self, agents: Agents, supervisors: Sequence[Supervisor]) -> None:
        self._agents = agents
        self._supervisors = supervisors
        self._sent: Set | None = None
        self._step_seconds = 0.0

    @property
    def is_urgent(self) -> bool:
        """Whether the ranks will soon be at their limit, so that their reports cannot wait."""
        group = self._agents.group
        if not group or group.limit is None:
            return False
        return (group.limit - group.step) * self._step_seconds < _URGENT_SECONDS

    def begin_group(self) -> None:
        self._sent, self._step_seconds = None, 0.0

    def observe_pace(self, seconds: float) -> None:
        """Take the time of a step into a running mean."""
        self._step_seconds += (seconds - self._step_seconds) * (0.2 if self._step_seconds else 1)

    def update(self, *, lr_scale: float, measure_updates: bool, paused: bool) -> None:
        """Send any change of settings, and then the limit that now applies."""
        group = self._agents.group
        if not group or not group.is_steerable:
            return
        lr_scale *= prod(supervisor.lr_factor for supervisor in self._supervisors)
        settings = Set(lr_scale=lr_scale, measure_updates=measure_updates)
        if settings != self._sent:
            self._sent = settings
            group.schedule(settings)

        if paused:
            group.allow(group.step if group.limit is None else group.limit)
            return
        limits = [supervisor.limit(group) for supervisor in self._supervisors]
        if group.size > 1:
            steps = int(_LOOKAHEAD_SECONDS / self._step_seconds) if self._step_seconds else 0
            limits.append(group.step + min(max(steps, _MIN_LOOKAHEAD_STEPS), _MAX_LOOKAHEAD_STEPS))
        group.allow(min((limit for limit in limits if limit is not None), default=None))
