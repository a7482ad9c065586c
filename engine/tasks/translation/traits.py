"""How the screens and the client treat a translation run."""

from gputui.engine.tasks.traits import KERAS_FEATURES, TaskTraits

TRAITS = TaskTraits(
    title="translation",
    features=KERAS_FEATURES | {"translate", "rebuild_vocabulary"},
)
