"""What `describe` says of a run's clusters. The query process makes it, and viewers show it."""

from typing import Literal

from msgspec import Struct

Position = tuple[float, float]


class ColumnSummary(Struct, frozen=True):
    """A column of numbers or dates: its mean in one cluster, beside its mean over all points."""

    name: str
    mean: float | str
    """In the column's own units. A date is ISO 8601 text."""
    overall: float | str
    effect: float
    """How far `mean` is above `overall`, in standard deviations of the whole column."""
    clustered: bool


class CategoryShare(Struct, frozen=True):
    """How common one category is in a cluster, and among all points."""

    value: str
    count: int
    share: float
    overall: float


class CategorySummary(Struct, frozen=True):
    """The commonest categories of one column in a cluster."""

    name: str
    commonest: list[CategoryShare]
    clustered: bool


class ExampleRow(Struct, frozen=True):
    """One row of a cluster."""

    file: str
    row: int
    """Counted from 1 in its file, with the rows that were dropped and without a header."""
    distance: float
    ids: dict[str, str]
    text: str


class ClusterPlot(Struct, frozen=True):
    """Where a cluster's centre, and a sample of its points, lie in the scatter plot."""

    centre: Position
    points: list[Position]


class ClusterSummary(Struct, frozen=True):
    """What one cluster holds. Its lists start with what says most."""

    cluster: int
    """Its number from 0, as in the exported labels."""
    size: int
    share: float
    spread: float | None
    """The root mean square distance to the centroid, as clustered. None for an empty cluster."""
    columns: list[ColumnSummary]
    categories: list[CategorySummary]
    words: list[str]
    nearest: list[ExampleRow]
    farthest: list[ExampleRow]


class ScatterSample(Struct, frozen=True):
    """A scatter plot that matches a description, whatever a live run has done since."""

    axes: tuple[str, str]
    points: list[Position]
    """A sample of all the points."""
    clusters: dict[int, ClusterPlot]


class ClusterReport(Struct, frozen=True, kw_only=True):
    """A run's clusters, from the largest down."""

    k: int
    points: int
    files: int
    spread: float
    """The root mean square distance of all points to their centroids."""
    units: Literal["own", "unit length"]
    """The units of the clustered columns. A cosine run whose file is gone has lost their own."""
    clusters: list[ClusterSummary]
    plot: ScatterSample | None = None
