"""The messages between the worker and an agent, as the worker reads and writes them.

The agent has no msgspec, so it uses plain dictionaries of the same shape.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Control = Literal["pause", "learning_rate", "rollback", "resume"]
"""What a user can do with a script, given an agent that supports it."""

_Step = Annotated[int, Meta(ge=0, le=2**53)]


class _Message(Struct, tag_field="type", tag=str.lower, frozen=True, kw_only=True):
    pass


# From an agent.


class Hello(Struct, frozen=True):
    """Asks to join the run. A negative `rank` is an agent that has only a failure to report."""

    pid: int
    rank: int
    ranks: Annotated[int, Meta(ge=1, le=2**16)]
    local_ranks: int
    """How many of the ranks are on this host."""
    step: _Step | None
    """The steps that the script says it has done, if it knows."""
    failure: str = ""


class Description(_Message, frozen=True):
    """Updates what is known of the script. A field that is left out stays as it was."""

    framework: str | None = None
    controls: dict[Control, str] = {}
    """For each control: an empty string if it works, or else the reason why not."""
    resumes_from: Literal["step", "epoch"] | None = None
    """Whether a stop saves the very step, or the last whole epoch."""
    total_steps: _Step | None = None
    epoch: int | None = None
    total_epochs: int | None = None
    parameters: int | None = None
    trained_parameters: int | None = None


class RankStep(_Message, tag="step", frozen=True):
    """The figures of one optimiser step on one rank."""

    step: _Step
    seconds: float
    """The time since the step before, less any time that the worker held it."""
    loss: float | None = None
    lr: float | None = None
    """The learning rate in force, which includes the scale."""
    grad_norm: float | None = None
    update_size: float | None = None
    """How far a fixed sample of the weights has moved since the step before, for the guard."""
    busy: float | None = None
    """The part of `seconds` spent computing, and not waiting for data or for other ranks."""
    metrics: dict[str, float] = {}


class Reached(_Message, frozen=True):
    """Says that a step is finished, while its figures are still on a device."""

    step: _Step


class Waiting(_Message, frozen=True):
    """Says that the rank has finished all the steps that it is allowed."""

    step: _Step


class FiguresReport(_Message, tag="figures", frozen=True):
    """Further figures, by the names that the script gives them."""

    step: _Step
    values: dict[str, float]
    validation: bool = False


class Saved(_Message, frozen=True):
    """Names a complete checkpoint of the script's own, from which it can resume."""

    path: str
    step: _Step
    details: dict[str, Any] = {}
    """Whatever else the agent needs in order to resume. The worker only hands it back."""


class Copied(_Message, frozen=True):
    """Answers `Copy`, with the size of the copy in bytes or the reason why there is none."""

    slot: str
    step: _Step
    size: int = 0
    error: str = ""


class Stopped(_Message, frozen=True):
    """Answers `Stop`: the rank has saved what it can, and waits to be ended."""


class AgentNotice(_Message, tag="notice", frozen=True):
    """A line for the run's log of events."""

    text: str


class Failure(_Message, frozen=True):
    """Says that an error has switched the agent off. The script goes on without it."""

    text: str


Report = (
    Description
    | RankStep
    | Reached
    | Waiting
    | FiguresReport
    | Saved
    | Copied
    | Stopped
    | AgentNotice
    | Failure
)

# To an agent.


class Welcome(_Message, frozen=True):
    """Accepts a rank, and gives the step that it counts on from. It may take no step yet."""

    step: int


class Dismiss(_Message, frozen=True):
    """Tells an agent to switch itself off."""


class Allow(_Message, frozen=True):
    """Lets the ranks finish up to this step, or any number of steps if it is None."""

    step: int | None


class Action(_Message, frozen=True, kw_only=True):
    """The base of what every rank does once it has finished step `at`, before the next update."""

    at: int = 0


class Set(Action, frozen=True):
    """Changes the settings that an agent applies to each step."""

    lr_scale: float
    measure_updates: bool = False


class Copy(Action, frozen=True):
    """Copies the weights, buffers and optimiser state into a slot in memory."""

    slot: str


class Restore(Action, frozen=True):
    """Puts a slot's copy back, in place of the result of the next step."""

    slot: str


class Drop(Action, frozen=True):
    """Frees a slot."""

    slot: str


class Stop(Action, frozen=True):
    """Asks for a checkpoint at the script's next safe point, and then for no more steps."""
