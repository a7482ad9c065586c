"""How the screens and the client treat a k-means run."""

from gputui.engine.tasks.traits import TaskTraits

TRAITS = TaskTraits(
    title="k-means",
    features=frozenset({"clusters"}),
    known_end=False,
)
