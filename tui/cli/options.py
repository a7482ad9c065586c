"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gputui.engine.client import Request
from gputui.engine.devices import request_text
from gputui.engine.errors import InputError

DATA_FLAGS = (
    "valid",
    "source",
    "target",
    "valid_source",
    "valid_target",
    "bitext",
    "frames",
    "labels",
)


def _file(text: str) -> Any:
    return Option(metavar="FILE", help=text)


RunName = Annotated[str, Argument(metavar="RUN", help="A run's name, or its folder.")]
RunNames = Annotated[
    list[str],
    Argument(
        metavar="RUN...",
        help="Runs or sweeps: names, folders, quoted patterns such as 'lr-*', or tag:TAG.",
    ),
]
Name = Annotated[
    str | None, Option("--name", metavar="NAME", help="The run's name. It must not be taken.")
]
Valid = Annotated[list[Path] | None, _file("Validate on this, and hold nothing out.")]
Source = Annotated[list[Path] | None, _file("Sentences to translate, one a line.")]
Target = Annotated[list[Path] | None, _file("Their translations, line for line.")]
ValidSource = Annotated[list[Path] | None, _file("Sentences to validate on.")]
ValidTarget = Annotated[list[Path] | None, _file("Their references; repeat it for more of them.")]
Bitext = Annotated[list[Path] | None, _file("Pairs: TSV, `a ||| b`, CSV, JSON, Parquet or TMX.")]
Frames = Annotated[
    list[Path] | None,
    Option(
        "--data",
        "--frames",
        metavar="FILE",
        help="Rows to learn from: a table, an .npz, or a folder of images or of .npy files.",
    ),
]
Labels = Annotated[list[Path] | None, _file("The labels, where --data is one .npy file.")]
Base = Annotated[
    str | None,
    Option(
        "--base", metavar="MODEL", help="Fine-tune this pretrained model: a Hub name or a folder."
    ),
]
K = Annotated[
    str | None,
    Option("-k", metavar="K", help="How many clusters to find, or a range such as 2..12."),
]
Columns = Annotated[
    str | None, Option(metavar="A,B,3", help="Use these columns, by name or by number from 1.")
]
Standardise = Annotated[
    bool, Option("--standardise", "--standardize", help="Scale columns to the same spread.")
]
PointText = Annotated[
    Path | None,
    Option(metavar="FILE", help="A line or a record for each point, to describe the clusters by."),
]
Towers = Annotated[
    str | None,
    Option(
        "--towers",
        metavar="N",
        help="Use N idle GPUs, or N logical CPU devices where no GPU is visible. "
        "A range such as 1..4 borrows idle GPUs, and gives them back.",
    ),
]
ScriptTowers = Annotated[
    str | None,
    Option("--towers", metavar="N", help="Give the command N idle GPUs."),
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
Queue = Annotated[
    bool, Option("--queue", help="Wait in line until the devices are free. The CPU counts as one.")
]
Yield = Annotated[
    bool | None,
    Option(
        "--yield/--no-yield",
        show_default=False,
        help="Use the devices only while no other run wants them, then save and wait in line.",
    ),
]
Memory = Annotated[
    str | None,
    Option(
        "--memory",
        metavar="SIZE",
        help="Need only this much of each GPU, and share it: 10G (GiB), 500M (MiB), or whole.",
    ),
]
Cluster = Annotated[
    bool,
    Option(
        "--cluster",
        help="Train with the hosts that TF_CONFIG or Slurm names, each running this command. "
        "It opens unauthenticated ports: use it on a trusted network.",
    ),
]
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
        help="best, latest, step:N, epoch:N, or last:N for the mean of the newest N. "
        "In a run with no validation, best means latest.",
    ),
]
Gpu = Annotated[
    str | None, Option("--gpus", "--gpu", metavar="N", help="Use this GPU, and not the CPU.")
]
Temperature = Annotated[
    float, Option("--temperature", metavar="T", help="0 takes the likeliest byte or token.")
]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="Gives the same text every time.")]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout", metavar="SECONDS", min=0, help="Give up after this long, with exit code 4."
    ),
]


def data_files(*flag_values: list[Path] | None) -> dict[str, list[Path]]:
    """Name the values of the flags from `Valid` to `Labels`, in that order, and drop empty ones."""
    return {name: paths for name, paths in zip(DATA_FLAGS, flag_values, strict=True) if paths}


def base_model(text: str | None) -> str | None:
    """Refuse an empty `--base`, as from an unset variable, which would train from scratch."""
    if text is not None and not text.strip():
        raise InputError("--base is empty: give a Hub name or a folder")
    return text


def column_settings(
    columns: str | None, standardise: bool = False, *, of_pairs: bool = False
) -> dict[str, Any]:
    key = "data.columns" if of_pairs else "points.columns"
    flags = {key: columns, "points.standardise": standardise}
    return {key: value for key, value in flags.items() if value}


def devices(
    towers: str | None,
    gpus: str | None,
    cpu: bool,
    queue: bool = False,
    cluster: bool = False,
    *,
    yields: bool | None = None,
    memory: str | None = None,
) -> Request:
    """Turn the start flags into a request."""
    fewest, most = (None, None) if towers is None else request_text.parse_towers(towers)
    return Request(
        towers=fewest,
        max_towers=most,
        gpus=() if gpus is None else tuple(gpus.split(",")),
        cpu=cpu,
        queue=queue,
        cluster=cluster,
        yields=yields,
        memory=None if memory is None else request_text.parse_memory(memory),
    )


Guard = Annotated[
    bool, Option("--guard", help="Roll a loss spike back by itself, as guard.policy=rollback does.")
]


def with_guard(values: dict[str, Any], guard: bool) -> dict[str, Any]:
    """Add the meaning of `--guard` to the settings."""
    if guard and values.setdefault("guard.policy", "rollback") != "rollback":
        raise InputError("--guard means guard.policy=rollback: give one of them")
    return values
