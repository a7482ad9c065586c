"""The config keys of a k-means run."""

from typing import Annotated, Any, Literal

from msgspec import field, structs

from gputui.engine.config.parsers import PATH
from gputui.engine.config.schema import Config, DataConfig, DataFiles, Section, fixed, live
from gputui.engine.errors import InputError
from gputui.engine.io.tables.config import MissingKey, TableConfig
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.tasks.kmeans.k_range import K_OR_RANGE, MAX_K, k_values


class KMeansDataConfig(DataConfig, frozen=True):
    """The `data` keys: the file of points."""

    train: DataFiles = ()
    missing: MissingKey = "refuse"


class KMeansRunSettings(KMeansConfig, frozen=True):
    """The `kmeans` keys of a run, which may try a range of k. A search takes `for_k`."""

    k: Annotated[
        int | str, fixed("clusters to find, or a range to choose from", parser=K_OR_RANGE)
    ] = 8  # type: ignore[assignment]
    criterion: Annotated[
        Literal["auto", "calinski_harabasz", "bic"], live("the score that chooses from a range")
    ] = "auto"
    pick: Annotated[int, live("the k of a range to keep; 0 is the best", ge=0, le=MAX_K)] = 0

    @property
    def k_values(self) -> range:
        return k_values(self.k)

    @property
    def is_range(self) -> bool:
        return isinstance(self.k, str)

    @property
    def most_centroids(self) -> int:
        """The most centroids that any step has."""
        return self.k_values[-1] + self.breath

    def for_k(self, k: int) -> KMeansConfig:
        """Returns the settings of the search for one k."""
        values: dict[str, Any] = structs.asdict(self) | {"k": k}
        return KMeansConfig(**{name: values[name] for name in KMeansConfig.__struct_fields__})


class DescribeConfig(Section, frozen=True):
    """The `describe` keys: what a description of the clusters reads besides the points."""

    text: Annotated[str, live("a file with a line or a record for each point", parser=PATH)] = ""


class KMeansRunConfig(Config, frozen=True):
    """The config of a k-means run."""

    data: KMeansDataConfig = field(default_factory=KMeansDataConfig)
    points: TableConfig = field(default_factory=TableConfig)
    kmeans: KMeansRunSettings = field(default_factory=KMeansRunSettings)
    describe: DescribeConfig = field(default_factory=DescribeConfig)

    def check(self) -> None:
        settings, k = self.kmeans, self.kmeans.k
        if not settings.is_range:
            if settings.pick or settings.criterion != "auto":
                key = "kmeans.pick" if settings.pick else "kmeans.criterion"
                raise InputError(
                    f"{key} chooses from a range such as -k 2..12, and this run has only k = {k}"
                )
        elif settings.pick and settings.pick not in settings.k_values:
            raise InputError(
                f"kmeans.pick must be in the run's range {k}, or 0 for the best, "
                f"not {settings.pick}"
            )
        elif settings.init not in settings.METHODS:
            raise InputError(
                f"a file of centroids fits only one k: with the range {k}, kmeans.init must be "
                + " or ".join(settings.METHODS)
            )
