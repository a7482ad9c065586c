"""The environment variables of a script: those of the shell that made the run, at every start."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import msgspec

from gputui.engine.devices import shares
from gputui.engine.devices.device import Device
from gputui.engine.devices.environment import OWNER
from gputui.engine.tasks.script.agent import channel

AGENT_PATH = Path(channel.__file__).with_name("site")

_SECRET_NAME = re.compile(
    r"(^|_)(\w*TOKEN|SECRETS?|\w*PASSWORD|PASS(WD)?|CREDENTIALS?|AUTH|\w*KEY)(_|$)", re.I
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")
_OF_A_LOGIN = re.compile(r"(SSH_|SLURM_|TMUX|XDG_SESSION_|DBUS_|KRB5|DISPLAY$|XAUTHORITY$)")
"""Variables that are true only of one login or one job, and so are out of date at a resume."""


class Environment(msgspec.Struct, frozen=True):
    """A shell's variables, without any that should not be written to disk.

    Those others are taken from the shell that starts or resumes the run, which the worker inherits.
    """

    variables: dict[str, str]
    withheld: list[str]
    """The names of the variables that look like secrets, or that are not UTF-8."""

    @classmethod
    def record(cls, shell: Mapping[str, str]) -> Self:
        lasting = {
            name: value
            for name, value in shell.items()
            if _is_utf8(name) and name != OWNER and not _OF_A_LOGIN.match(name)
        }
        withheld = [
            name
            for name, value in lasting.items()
            if _SECRET_NAME.search(name) or _PASSWORD_IN_URL.search(value) or not _is_utf8(value)
        ]
        return cls({name: lasting[name] for name in lasting if name not in withheld}, withheld)

    def missing(self) -> list[str]:
        """Return the withheld variables that this worker has not inherited."""
        return [name for name in self.withheld if name not in os.environ]

    def for_script(self, devices: Sequence[Device], agent_folder: Path) -> dict[str, str]:
        """Return the whole environment, with the run's GPUs and with the agent on Python's path."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name in self.withheld or _OF_A_LOGIN.match(name) or not _is_utf8(name)
        }
        variables = self.variables | inherited
        variables.pop(shares.VARIABLE, None)  # the shell may have been another run's
        if devices and devices[0].share:
            variables[shares.VARIABLE] = str(devices[0].share)
        python_path = filter(None, [str(AGENT_PATH), variables.get("PYTHONPATH")])
        return variables | {
            # GPUs are named by UUID, because CUDA's numbering need not match nvidia-smi's.
            "CUDA_VISIBLE_DEVICES": ",".join(d.uuid for d in devices if d.kind == "gpu"),
            "PYTHONPATH": os.pathsep.join(python_path),
            channel.FOLDER_VARIABLE: str(agent_folder),
        }


def _is_utf8(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)
