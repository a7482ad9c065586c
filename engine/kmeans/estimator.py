"""Provides `KMeans`, which runs in the caller's own process with scikit-learn's interface."""

import contextlib
import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gputui.engine.config.key import declared_keys
from gputui.engine.errors import InputError
from gputui.engine.io.distinct_rows import count_distinct, too_few_message
from gputui.engine.kmeans import validation
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.kmeans.distances import distances
from gputui.engine.kmeans.presets import defaults_beside
from gputui.engine.kmeans.search import Search
from gputui.engine.kmeans.shards import Matrix
from gputui.engine.kmeans.towers import Array, Backend, ShardedPoints, on_host

_SETTINGS = ("k", "preset", "init", "max_iter", "tol", "refine", "metric", "batch_size", "backend")
_ARGUMENT_FOR = {"k": "n_clusters"}


class _NotGiven:
    """Marks a default that the preset may replace. It equals scikit-learn's, and survives clone."""


class _DefaultText(_NotGiven, str): ...


class _DefaultInt(_NotGiven, int): ...


class _DefaultFloat(_NotGiven, float): ...


_INIT, _MAX_ITER, _TOL = _DefaultText("k-means++"), _DefaultInt(300), _DefaultFloat(1e-4)


class NotFittedError(ValueError, AttributeError):
    """`KMeans` was used before `fit`. It has the same bases as scikit-learn's error."""


class KMeans:
    """k-means with breathing refinement, on the CPU or on CUDA devices.

    It takes NumPy or CuPy arrays, and returns NumPy arrays. Bad input raises ValueError. The
    first eight arguments are scikit-learn's; `copy_x` and `algorithm` change nothing here, since
    X is never written to and bounds are always used.

    preset: "quick", "standard" or "thorough". On large inputs it chooses the seeding, unless `init`
        is given, and ends descents early, unless `max_iter` or `tol` is given.
    refine: follow Lloyd's algorithm with breathing k-means, which escapes poor local minima.
    metric: "euclidean", or "cosine", which scales points and centroids to length 1.
    batch_size: above 0, each update uses a random batch of this many points.
    backend: "cpu", "cuda", or "auto" for CUDA where X is a CuPy array or `devices` is given.
    devices: the CUDA devices to share the points among. By default X's own, or the first.
    """

    cluster_centers_: Matrix
    labels_: NDArray[np.int32]
    inertia_: float
    n_iter_: int
    """The number of updates in the first descent, before any refinement."""
    n_features_in_: int
    _columns: list[str] | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = _INIT,
        n_init: int | str = "auto",
        max_iter: int = _MAX_ITER,
        tol: float = _TOL,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        refine: bool = True,
        metric: str = "euclidean",
        batch_size: int = 0,
        backend: str = "auto",
        devices: Sequence[int] | None = None,
        preset: str = "standard",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.refine = refine
        self.metric = metric
        self.batch_size = batch_size
        self.backend = backend
        self.devices = devices
        self.preset = preset

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Finds `n_clusters` centroids for X [n, d]. `sample_weight` is [n], and y is ignored."""
        settings = self._settings()
        with _device_of(X):
            points = validation.check_points(X, unit_length=self.metric == "cosine")
            sharded = self._shard_points(points, sample_weight, settings.k + settings.breath)
            distinct = count_distinct(
                sharded.take, sharded.n_points, settings.k + settings.breath, sharded.weights
            )
            if distinct < settings.k:
                raise ValueError(too_few_message(distinct, settings.k))
            results = [self._search(sharded, settings, seed, distinct, X) for seed in self._seeds()]
            self.inertia_, self.n_iter_, self.cluster_centers_ = min(results, key=lambda t: t[0])
            self.n_features_in_ = sharded.n_dims
            self._columns = validation.column_names(X)
            self.labels_ = self._labels(sharded)
        return self

    def predict(self, X: Any) -> NDArray[np.int32]:
        """Returns [n]: the label of the nearest centroid to each row of X [n, d]."""
        with _device_of(X):
            points = self._check_like_fitted(X)
            return self._labels(self._shard_points(points, None, len(self.cluster_centers_)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Returns minus the inertia of X [n, d] about the fitted centroids."""
        with _device_of(X):
            sharded = self._shard_points(
                self._check_like_fitted(X), sample_weight, len(self.cluster_centers_)
            )
            return -sharded.run_pass(self.cluster_centers_.astype(sharded.dtype)).inertia

    def transform(self, X: Any) -> Matrix:
        """Returns [n, k]: the distance from each row of X [n, d] to each centroid."""
        with _device_of(X):
            points = on_host(self._check_like_fitted(X))
        points = points.astype(np.promote_types(points.dtype, np.float32), copy=False)
        return np.asarray(distances(points, self.cluster_centers_.astype(points.dtype)))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> NDArray[np.int32]:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Matrix:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(KMeans).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"KMeans has no argument {', '.join(sorted(unknown))}")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this, for its pipelines and searches."""
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags("clusterer", TargetTags(required=False), TransformerTags())

    def _settings(self) -> KMeansConfig:
        if isinstance(self.init, str) and self.init not in KMeansConfig.METHODS:
            methods = ", ".join(map(repr, KMeansConfig.METHODS))
            raise ValueError(f"init must be {methods} or centroids, not {self.init!r}")
        keys = {key.name: key for key in declared_keys(KMeansConfig)}
        values: dict[str, Any] = {}
        for field in _SETTINGS:
            name = _ARGUMENT_FOR.get(field, field)
            value = getattr(self, name)
            if isinstance(value, _NotGiven) or (field == "init" and not isinstance(value, str)):
                continue
            try:
                values[field] = replace(keys[field], name=name).check(np.asarray(value).tolist())
            except InputError as error:
                raise ValueError(str(error)) from None
        return KMeansConfig(**values, **defaults_beside(values))

    def _seeds(self) -> list[int]:
        count = 1 if self.n_init == "auto" else self.n_init
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"n_init must be 'auto' or a whole number from 1, not {self.n_init!r}")
        first = validation.to_seed(self.random_state)
        # The first search uses the seed itself, so it matches a run with that seed.
        return [first + (number << 32) for number in range(count)]

    def _search(
        self, sharded: ShardedPoints, settings: KMeansConfig, seed: int, distinct: int, X: Any
    ) -> tuple[float, int, Matrix]:
        """Runs one search to its end. Returns its inertia, its `n_iter_` and its centroids."""
        search, init = Search(sharded, settings, seed, distinct), self.init
        if callable(init):
            init = init(
                X, settings.k, random_state=np.random.RandomState([seed % 2**32, seed >> 32])
            )
        start = None
        if not isinstance(init, str):
            start = validation.check_points(on_host(init), unit_length=False, name="init")
            if start.shape != (shape := (settings.k, sharded.n_dims)):
                raise ValueError(f"init must have shape {shape}, not {start.shape}")
        try:
            search.start(None if start is None else start.astype(np.float64))
        except InputError as error:
            raise ValueError(str(error)) from None
        iterations = 0
        while not search.finished:
            if result := search.step().round_result:
                iterations = iterations if search.state.round else search.state.iteration
                if self.verbose:
                    print(f"round {search.state.round}: {result.inertia:.6g}, {result.reason}")
        assert search.state.best_inertia is not None
        return search.state.best_inertia, iterations, search.result

    def _shard_points(self, points: Array, sample_weight: Any, max_clusters: int) -> ShardedPoints:
        on_gpu = validation.on_gpu(points)
        devices = [] if self.devices is None else np.ravel(self.devices).tolist()
        if self.backend == "cuda" or (self.backend == "auto" and (on_gpu or devices)):
            backend = Backend.on_gpus(devices or [points.device.id if on_gpu else 0], max_clusters)
        else:
            backend = Backend.on_cpu()
        return ShardedPoints(
            points, validation.check_sample_weight(sample_weight, len(points)), backend
        )

    def _check_like_fitted(self, X: Any) -> Array:
        if not hasattr(self, "cluster_centers_"):
            raise NotFittedError("this KMeans is not fitted yet: call fit first")
        dtype, width = self.cluster_centers_.dtype, self.cluster_centers_.shape[1]
        points = validation.check_points(X, unit_length=self.metric == "cosine", min_dtype=dtype)
        if points.shape[1] != width:
            raise ValueError(f"X has {points.shape[1]} columns, and the centroids have {width}")
        names = validation.column_names(X)
        if names and self._columns and names != self._columns:
            raise ValueError(f"X has the columns {names}, and the centroids have {self._columns}")
        return points

    def _labels(self, sharded: ShardedPoints) -> NDArray[np.int32]:
        labels = np.empty(sharded.n_points, np.int32)
        for rows, piece_labels, _ in sharded.nearest(self.cluster_centers_.astype(sharded.dtype)):
            labels[rows] = piece_labels
        return labels


def _device_of(X: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes X's device the current one, which CuPy needs in order to work on X."""
    return X.device if validation.on_gpu(X) else contextlib.nullcontext()
