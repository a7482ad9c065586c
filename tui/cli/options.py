"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gputui.engine.client import Request

RunName = Annotated[str, Argument(metavar="RUN", help="A run's name, or its folder.")]
Name = Annotated[
    str | None, Option("--name", metavar="NAME", help="The run's name. It must not be taken.")
]
Towers = Annotated[
    int | None,
    Option(
        "--towers",
        metavar="N",
        help="Use N idle GPUs, or N logical CPU devices where no GPU is visible.",
    ),
]
Gpus = Annotated[
    str | None,
    Option(
        "--gpus",
        metavar="0,2",
        help="Use these GPUs, busy or not: nvidia-smi's numbers, or UUIDs.",
    ),
]
Cpu = Annotated[bool, Option("--cpu", help="Use the CPU even where there are GPUs.")]
ConfigFile = Annotated[
    Path | None, Option("--config", metavar="F.toml", help="Settings that replace the defaults.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="One setting; repeat it for more. See `gputui keys`."
    ),
]
Headless = Annotated[
    bool,
    Option(
        "--headless",
        help="Print the run's events as JSON lines. This is the default without a terminal.",
    ),
]
Detach = Annotated[bool, Option("--detach", help="Print the run's name and return at once.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
From = Annotated[
    str,
    Option(
        "--from",
        metavar="CKPT",
        help="best, latest, step:N or epoch:N. In a run with no validation, best means latest.",
    ),
]
Gpu = Annotated[str | None, Option("--gpus", metavar="N", help="Use this GPU, and not the CPU.")]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout", metavar="SECONDS", min=0, help="Give up after this long, with exit code 4."
    ),
]


def devices(towers: int | None, gpus: str | None, cpu: bool) -> Request:
    return Request(towers, () if gpus is None else tuple(gpus.split(",")), cpu)
