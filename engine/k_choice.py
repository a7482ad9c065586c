"""What a k-means run with a range of k reports: each fit's scores, and the k that it keeps."""

from typing import Literal

import msgspec

Criterion = Literal["calinski_harabasz", "bic"]

CRITERION_TITLES: dict[Criterion, str] = {"calinski_harabasz": "Calinski-Harabasz", "bic": "BIC"}


class KFit(msgspec.Struct, frozen=True, kw_only=True):
    """The result for one k. Higher scores are better, and one that is undefined is None."""

    k: int
    inertia: float
    calinski_harabasz: float | None
    bic: float | None
    silhouette: float | None

    def score(self, criterion: Criterion) -> float | None:
        return self.bic if criterion == "bic" else self.calinski_harabasz


class KChoice(msgspec.Struct, frozen=True, kw_only=True):
    """The fits so far of the k from `low` to `high`, and the choice among them."""

    low: int
    high: int
    criterion: Criterion
    best: int | None
    """The k that scores best, or 1 if that is in the range and there are no clear clusters."""
    picked: int | None = None
    """The k that the user has asked for. It is kept in place of the best, once it is fitted."""
    pick_key: str
    """The config key to set to another k, or to 0 for the best."""
    clear_clusters: bool | None = None
    """None until every k has been fitted."""
    at_edge: bool = False
    warning: str = ""
    """Says in words that there are no clear clusters, or that the best k is at the edge."""
    fits: list[KFit] = []

    @property
    def kept(self) -> KFit | None:
        """The fit that exports and plots use, or None before the first."""
        by_k = {fit.k: fit for fit in self.fits}
        return by_k.get(self.picked or 0) or by_k.get(self.best or 0)

    @property
    def summary(self) -> str:
        """Says which k is kept, and why."""
        if not (kept := self.kept):
            return f"no k of {self.low}..{self.high} is fitted yet"
        text = f"kept k = {kept.k} of {self.low}..{self.high}"
        best = "the best so far" if self.clear_clusters is None else "the best"
        if self.best != 1:
            best += f" by {CRITERION_TITLES[self.criterion]}"
        if kept.k == self.picked:
            return f"{text}, as picked ({best} is {self.best})"
        return f"{text}, {best}" + (f", until {self.picked} is fitted" if self.picked else "")
