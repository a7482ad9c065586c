"""Runs the loops of user_scripts/torch_loops.py against the worker's end of the agent's pipes.

A run's journal summarises its steps. Here each step's own report is kept, and actions can be
scheduled for exact steps.
"""

import json
import os
import select
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from gputui.engine.events import Notice
from gputui.engine.tasks.script import launch
from gputui.engine.tasks.script.agent import channel
from gputui.engine.tasks.script.agents import Agents, GroupFormed, RankReport
from gputui.engine.tasks.script.steps import ScriptStep
from support.scripts import python, run_alone

SITE = Path(channel.__file__).with_name("site")


@dataclass
class Loop:
    """What a loop saw of itself, and what its agent reported."""

    own: list = field(default_factory=list)
    first_step: int | None = None
    steps: list = field(default_factory=list)
    copies: list = field(default_factory=list)
    notices: list = field(default_factory=list)
    controls: dict = field(default_factory=dict)

    def assert_reported_truly(self):
        assert not self.notices
        assert [step.step - self.first_step for step in self.steps] == [
            *range(1, len(self.own) + 1)
        ]
        for own, step in zip(self.own, self.steps, strict=True):
            for name in own.keys() & {"loss", "lr", "grad_norm", "metrics"}:
                assert getattr(step, name) == pytest.approx(own[name], rel=1e-3), (name, step)


def alone(names, folder, device="cpu"):
    """What each loop sees of itself with no gputui."""
    run_alone(python("torch_loops.py", device, *names), folder)
    return {name: json.loads((folder / f"{name}.json").read_text()) for name in names}


def watched(plans, folder, device="cpu"):
    """Runs the loops that `plans` names, each with its list of (step, action)."""
    agent_folder = launch.make_agent_folder(folder)
    agents, loops, steered = Agents(agent_folder), defaultdict(Loop), None
    environment = os.environ | {"PYTHONPATH": str(SITE), channel.FOLDER_VARIABLE: str(agent_folder)}
    command = python("torch_loops.py", device, *plans)

    def running():
        return next(name for name in plans if not (folder / f"{name}.json").exists())

    name = None
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        try:
            while True:
                ended = process.poll() is not None
                select.select(agents.descriptors(urgent=True), [], [], 0.05)
                for news in agents.receive(7):
                    match news:
                        case GroupFormed(step):
                            name = running()  # it cannot end before it is allowed a step
                            loops[name].first_step = step
                        case ScriptStep():
                            loops[name].steps.append(news.first)
                            loops[name].controls = agents.description.controls
                        case RankReport():
                            loops[name].copies.append(news.report)
                        case Notice():
                            loops[name].notices.append(news.text)
                if (group := agents.group) and group is not steered:
                    steered = group
                    for step, action in plans[name]:
                        group.allow(group.first_step + step)
                        group.schedule(action)
                    group.allow(None)
                if ended:
                    break
        finally:
            process.kill()
    assert process.returncode == 0
    for name in plans:
        loops[name].own = json.loads((folder / f"{name}.json").read_text())
    return dict(loops)
