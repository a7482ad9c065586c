"""The question that asks for a description. The client imports this, and the rest only later."""

from gputui.engine.queries import Question


class DescribeClusters(Question, frozen=True):
    """Asks what the clusters hold."""

    clusters: list[int]
    """The clusters to describe, or none for all."""
    largest: int | None
    rows: int
    """How many of each cluster's nearest and farthest rows to give."""
    text: str
    """The path of a file to use in place of `describe.text`."""
    plot: bool
