"""Estimates the memory that training a built-in model takes on a tower, without TensorFlow."""

from typing import NamedTuple

from gputui.engine.text import format_bytes
from gputui.engine.training.config import TrainingConfig

_FORWARD_SHARE = 3
"""A forward pass alone holds about a third of a training pass's activations, or less."""


class Workload(NamedTuple):
    """What a task's model holds for its largest batch. These count numbers, and not bytes."""

    parameters: int
    """The weights that are trained."""
    rows: int
    """The rows in that batch, over all towers."""
    activations: int
    """What one row keeps for the backward pass."""
    logits: int
    """One row's outputs."""
    carried: int = 0
    """The state that one row carries from batch to batch."""
    loop_copies: int = 0
    """The copies of weights that a recurrence keeps from its time steps, whatever the rows."""
    frozen: int = 0
    """The weights that are not trained. They are held in `train.precision`."""
    max_logits: int | None = None
    """The most outputs that a pass holds at a time, if it computes its loss in chunks."""
    alternatives: "tuple[tuple[str, Workload], ...]" = ()
    """Settings that need less memory, each with the workload that it leads to."""
    last_resort: str = "lower model.width or model.layers"
    """The advice when the weights themselves are too large."""
    footnote: str = ""
    """A sentence that follows any advice which changes the experiment or its devices."""


class Footprint(NamedTuple):
    """The bytes that are live at the peak, on the tower that needs the most."""

    weights: int
    frozen_weights: int
    slots: int
    gradients: int
    weight_copies: int
    """The weights in half precision, and the copies that a recurrence keeps."""
    carried_state: int
    activations: int
    logits: int
    validation: int
    """How much more validating takes than a step does. It carries a state of its own."""

    @property
    def total(self) -> int:
        return sum(self)

    def describe(self) -> str:
        """List the parts that matter, from the largest down."""
        parts = sorted(self._asdict().items(), key=lambda part: -part[1])
        return ", ".join(
            f"{name.replace('_', ' ')} {format_bytes(size)}"
            for name, size in parts
            if size >= self.total / 100
        )


def estimate(config: TrainingConfig, workload: Workload, towers: int) -> Footprint:
    """Estimate the tensors' peak. CUDA's own memory and the allocator's waste are not included."""
    train, optimizer = config.train, config.optimizer
    itemsize = 4 if train.precision == "float32" else 2
    weights = 4 * workload.parameters
    tower_rows = -(-workload.rows // towers)

    def one_pass(rows: int) -> tuple[int, int]:
        pass_rows = -(-rows // train.accumulate)
        logits = pass_rows * workload.logits
        logits = min(logits, workload.max_logits or logits)
        # The loss keeps the logits and their gradient in float32.
        return pass_rows * workload.activations * itemsize, logits * (8 + itemsize)

    if train.mode == "downpour":
        # The first tower holds the master too, and validates whole batches by itself.
        weight_sets = 2 + (towers > 1) + 2 * bool(config.downpour.average_from)
        gradient_sets, scored_rows = 1 + towers, workload.rows
    else:
        # A sum over passes or over towers is a second set of gradients.
        weight_sets, scored_rows = 1, tower_rows
        gradient_sets = 1 + (towers > 1 or train.accumulate > 1)
    slot_sets = {"sgd": int(optimizer.momentum > 0), "muon": 1}.get(optimizer.name, 2)

    # A step's old state lives until it has made the new one. Validation does likewise, and the
    # state of training waits meanwhile.
    state = workload.carried * itemsize
    activations, logits = one_pass(tower_rows)
    training = weights * gradient_sets + 2 * tower_rows * state + activations + logits
    scoring = (tower_rows + 2 * scored_rows) * state + sum(one_pass(scored_rows)) // _FORWARD_SHARE
    return Footprint(
        weights=weights * weight_sets,
        frozen_weights=workload.frozen * itemsize,
        slots=weights * slot_sets,
        gradients=weights * gradient_sets,
        weight_copies=(workload.parameters * (itemsize < 4) + workload.loop_copies) * itemsize,
        carried_state=2 * tower_rows * state,
        activations=activations,
        logits=logits,
        validation=max(scoring - training, 0),
    )
