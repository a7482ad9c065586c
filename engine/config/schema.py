"""How config keys are declared, and the sections that every task has.

A key is a field of a `Section`, annotated with `live`, `restart` or `fixed`. A task declares its
keys by subclassing `Config`. A new key's default must be what happened before the key existed,
because the runs that were made earlier do not store it.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct, field

from gputui.engine.config.parsers import PATHS, Parser


class When(StrEnum):
    """When a change to a key takes effect."""

    LIVE = "live"
    RESTART = "restart"
    FIXED = "fixed"


def _declare(
    when: When,
    description: str,
    *,
    sized: bool = False,
    forkable: bool = False,
    parser: Parser | None = None,
    **bounds: Any,
) -> Meta:
    """Describe a key. `bounds` are msgspec's `ge`, `le` and `lt`.

    The default of a `sized` key is a placeholder, which the task replaces when it makes a run.
    A fixed key that is `forkable` may differ in a fork. A `parser` replaces the check by type.
    """
    extra = {"when": when, "sized": sized, "forkable": forkable, "parser": parser}
    return Meta(description=description, extra=extra, **bounds)


def live(description: str, **options: Any) -> Meta:
    """Declare a key that a worker applies between two steps."""
    return _declare(When.LIVE, description, **options)


def restart(description: str, **options: Any) -> Meta:
    """Declare a key that a worker applies by restarting."""
    return _declare(When.RESTART, description, **options)


def fixed(description: str, **options: Any) -> Meta:
    """Declare a key that cannot change once the run is made."""
    return _declare(When.FIXED, description, **options)


DataFiles = Annotated[
    tuple[str, ...], live("files or folders to train on, or the points", parser=PATHS)
]
"""The declaration of `data.train`, for the tasks that take their files as plain arguments."""


class Section(Struct, frozen=True):
    """A group of keys, which is one table in config.toml."""


class DataConfig(Section, frozen=True):
    """The base of each task's `data` keys. When one changes, the run's files are read again."""


class CheckpointConfig(Section, frozen=True):
    """The `checkpoint` keys: when checkpoints are saved, and how many are kept."""

    every: Annotated[int, live("also save every so many steps; 0 is never", ge=0)] = 0
    minutes: Annotated[float, live("also save after this long; 0 is never", ge=0)] = 5.0
    keep: Annotated[int, live("how many of each kind of checkpoint to keep", ge=2)] = 3


class TensorBoardConfig(Section, frozen=True):
    """The `tensorboard` keys: whether TensorBoard files are written."""

    enabled: Annotated[bool, live("write event files into the run's tensorboard folder")] = True


class EndConfig(Section, frozen=True):
    """The `end` keys: a command to run when the run ends."""

    command: Annotated[str, live("a shell command for when the run is done, stops or fails")] = ""
    timeout: Annotated[float, live("seconds after which it is killed", ge=0.1, le=10**6)] = 300.0


class ElasticConfig(Section, frozen=True):
    """The `elastic` keys: how long a run with a range of towers waits before it grows."""

    idle_seconds: Annotated[
        float,
        live("with --towers 1..4, borrow a GPU once it has been idle this long", ge=0, le=10**6),
    ] = 30.0
    idle_moves: Annotated[
        float, live("and for this many times as long as the last move took", ge=0, le=1000)
    ] = 5.0


class YieldingConfig(Section, frozen=True):
    """The `yielding` keys: how long a run that yields waits before it comes back."""

    idle_seconds: Annotated[
        float,
        live("with --yield, take a device this long after another run has left it", ge=0, le=10**6),
    ] = 10.0


class Config(Section, frozen=True):
    """The keys that every run has. Each task's config is a subclass."""

    UNUSED_KEYS: ClassVar[tuple[str, ...]] = ()
    """Keys that come with a shared section, and that this task refuses."""

    seed: Annotated[int, fixed("the source of all randomness", ge=0, lt=2**32)] = 0
    data: DataConfig = field(default_factory=DataConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    tensorboard: TensorBoardConfig = field(default_factory=TensorBoardConfig)
    end: EndConfig = field(default_factory=EndConfig)
    elastic: ElasticConfig = field(default_factory=ElasticConfig)
    yielding: YieldingConfig = field(default_factory=YieldingConfig)

    def check(self) -> None:
        """Raise InputError if values that are each valid contradict each other."""

    def check_given(self, names: Collection[str]) -> None:
        """Raise InputError if these keys, which a user has just set, would have no effect.

        Unlike `check`, this leaves an older run that already has such values free to go on.
        """
