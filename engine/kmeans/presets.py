"""Decides how much work a preset spends on points of a given shape.

Work is counted in a pass's multiplications, n·k·d, and never by the clock. So a busy machine
gives the same result as an idle one, and a resumed run goes on as it would have.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from gputui.engine.kmeans.config import KMeansConfig

# Below this, a pass takes milliseconds, and a whole search to the end is quick.
_SMALL_PASS = 2**27
# From here on a pass takes a good part of a second on two cores, and must gain the preset's share.
_LARGE_PASS = 2**35
_MIN_HARTIGAN_K = 16
_PASSES_IN_A_ROUND = 10
# A round moves only a few centroids, and seldom gains this much.
_MAX_ROUND_GAIN = 0.01


class _Preset(NamedTuple):
    rows_per_cluster: int
    epochs: int
    min_gain: float


_PRESETS = {
    "quick": _Preset(rows_per_cluster=256, epochs=0, min_gain=0.1),
    "standard": _Preset(rows_per_cluster=256, epochs=2, min_gain=5e-4),
    "thorough": _Preset(rows_per_cluster=1024, epochs=12, min_gain=0.0),
}


@dataclass(frozen=True)
class Effort:
    """What a search does where its settings leave that to the preset."""

    init: str
    """As `kmeans.init`, but never `auto`."""
    rows_per_cluster: int
    epochs: int
    """The size of Hartigan's sample, and how many more times it is gone through."""
    min_gain: float
    """A descent ends when its next update would lower the inertia by less than this share."""
    min_round_gain: float
    """Refinement ends after a round that lowers the inertia by less than this share."""

    @property
    def refines(self) -> bool:
        """Whether a first round of refinement could repay its work."""
        return self.min_round_gain < _MAX_ROUND_GAIN


def effort_for(settings: KMeansConfig, n_points: int, n_dims: int) -> Effort:
    preset, work = _PRESETS[settings.preset], n_points * settings.k * n_dims
    is_small = work < _SMALL_PASS
    init = settings.init
    if init == "auto":
        init = "k-means++" if is_small or settings.k < _MIN_HARTIGAN_K else "hartigan"
    pass_gain = 0.0 if is_small else preset.min_gain * min(work / _LARGE_PASS, 1)
    min_gain = settings.min_gain
    if min_gain is None:
        usual = KMeansConfig()
        has_own_limits = (settings.tol, settings.max_iter) != (usual.tol, usual.max_iter)
        min_gain = 0.0 if has_own_limits else pass_gain
    return Effort(
        init, preset.rows_per_cluster, preset.epochs, min_gain, pass_gain * _PASSES_IN_A_ROUND
    )


def defaults_beside(given: Collection[str]) -> dict[str, Any]:
    """Returns the settings of a new search whose user has given these ones.

    The declared defaults differ, since they are those of runs from before there were presets.
    """
    defaults: dict[str, Any] = {"preset": "standard", "init": "auto"}
    if "tol" in given or "max_iter" in given:  # even at their usual values
        defaults["min_gain"] = 0.0
    return {name: value for name, value in defaults.items() if name not in given}
