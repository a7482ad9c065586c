"""How the screens and the client treat a frames run."""

from gputui.engine.tasks.traits import KERAS_FEATURES, TaskTraits

TRAITS = TaskTraits(
    title="frames",
    features=KERAS_FEATURES,
)
