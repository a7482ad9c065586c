"""How the screens and the client treat a language model run."""

from gputui.engine.tasks.traits import KERAS_FEATURES, TaskTraits

TRAITS = TaskTraits(
    title="language model",
    features=KERAS_FEATURES | {"sample", "embed"},
)
