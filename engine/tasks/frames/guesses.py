"""Works out what a model that has learned nothing would answer, from the training labels."""

import math

from gputui.engine.io.sampling import sample
from gputui.engine.io.tables.matrix import block_rows
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema, Target
from gputui.engine.tasks.frames.tallies import (
    Array,
    BinaryTally,
    ClassTally,
    LabelTally,
    RegressionTally,
    Tally,
)

_MAX_NUMBERS = 2**24
"""If the labels have more numbers than this, a sample of the rows is read."""


def new_tally(target: Target) -> Tally:
    if target.kind == "classes":
        tally_type = BinaryTally if len(target.classes) == 2 else ClassTally
        return tally_type(target.classes, target.ignored)
    if target.kind == "multilabel":
        return LabelTally(target.classes or [str(index) for index in range(target.outputs)])
    return RegressionTally()


def best_guesses(schema: FrameSchema, train: MappedFrames) -> dict[str, Array]:
    """Returns each target's commonest class, or its mean."""
    size = sum(math.prod(target.shape) for target in schema.targets.values())
    limit, step = max(_MAX_NUMBERS // size, 2), block_rows(size)
    if train.record.last_only:
        frames = train.starts[sample(len(train.lengths), limit)]
    else:
        frames = sample(len(train), limit)
    tallies = {name: new_tally(target) for name, target in schema.targets.items()}
    for start in range(0, len(frames), step):
        for name, tally in tallies.items():
            labels = train.labels(frames[start : start + step], name)
            tally.add(labels, labels)
    return {name: tally.best_guess() for name, tally in tallies.items()}
