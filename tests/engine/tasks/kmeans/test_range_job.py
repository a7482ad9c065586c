import numpy as np
import pytest
from sklearn import metrics

from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.errors import InputError
from gputui.engine.events import Clusters, Fit, Notice, Step
from gputui.engine.k_choice import KFit
from gputui.engine.kmeans import KMeans
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.kmeans import choice
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.data import CENTROIDS, PointSet
from gputui.engine.tasks.kmeans.range_job import RangeClustering
from support.blobs import blobs, squared_distances
from support.jobs import JobDriver
from support.specs import identical

POINTS, _ = blobs(4, 40, 3)


@pytest.fixture
def make_job(tmp_path, home):
    def make_job(k="2..6", settings=None, points=POINTS, towers=1, after=None):
        np.save(tmp_path / "p.npy", points)
        values = {"data.train": tmp_path / "p.npy", "kmeans.k": k} | (settings or {})
        config = keys.build(KMeansRunConfig, keys.check(values))
        spec = RunSpec(config, PointSet.prepare(config))
        spec.check(cpus(towers))
        return JobDriver(RangeClustering(spec, cpus(towers), tmp_path), spec, after)

    return make_job


def chosen(job):
    return job.job.progress.k_choice


def until_fitted(job, k):
    while not any(fit.k == k for fit in chosen(job).fits):
        job.advance(1)
    return job


def test_each_fit_is_the_one_that_its_k_alone_gives_and_is_scored_as_scikit_learn_does(make_job):
    job = make_job(settings={"seed": 3}).finish()
    assert [fit.k for fit in job.of(Fit)] == [2, 3, 4, 5, 6]
    for fit in job.of(Fit):
        alone = KMeans(fit.k, random_state=3).fit(POINTS)
        assert (choice.centroids_of(job.arrays, fit.k) == alone.cluster_centers_).all()
        labels = alone.labels_
        assert fit.inertia == pytest.approx(alone.inertia_)
        index = metrics.calinski_harabasz_score(POINTS, labels)
        assert fit.calinski_harabasz == pytest.approx(index)
        assert fit.silhouette == pytest.approx(metrics.silhouette_score(POINTS, labels))


def test_the_best_k_is_kept_in_the_progress_the_plot_and_the_best_checkpoint(make_job):
    job = make_job().finish()
    assert job.job.finished == "kept k = 4 of 2..6, the best by Calinski-Harabasz"
    assert job.job.progress.k == len(job.of(Clusters)[-1].centroids) == 4
    inertia = squared_distances(POINTS, job.best.arrays[CENTROIDS]).min(axis=1).sum()
    (decision,) = job.decisions
    assert decision.inertia == job.job.progress.inertia == pytest.approx(inertia)
    assert [step.step for step in job.of(Step)] == list(range(1, job.job.progress.step + 1))


def test_clusters_too_small_for_the_sample_are_found(make_job):
    random = np.random.default_rng(0)
    small = [random.normal(centre, 1, (4, 2)) for centre in ([900, 0], [900, 900], [0, 900])]
    points = np.vstack([blobs(3, 10_000, 2)[0], *small])
    result = chosen(make_job("2..8", points=points).finish())
    assert (result.best, result.clear_clusters) == (6, True)


def test_the_silhouette_sides_with_the_bic_on_round_clusters_in_many_dimensions(make_job):
    random = np.random.default_rng(0)
    points = np.repeat(random.normal(0, 0.6, (8, 80)), 60, axis=0) + random.normal(size=(480, 80))
    job = make_job("2..9", points=points).finish()
    assert (chosen(job).criterion, chosen(job).best, chosen(job).warning) == ("bic", 8, "")
    assert job.of(Notice)[-1].text.startswith("by Calinski-Harabasz, the best k would be")
    assert job.change({"kmeans.criterion": "calinski_harabasz"}).job.progress.k < 8


def test_a_k_that_fails_the_test_for_clusters_gives_way_to_the_other_criterions():
    fits = [
        KFit(k=2, inertia=9, calinski_harabasz=50, bic=-9, silhouette=0.2),
        KFit(k=9, inertia=5, calinski_harabasz=20, bic=-3, silhouette=0.1),
    ]
    assert [choice.best_fit(fits, unclear=ks)[1].k for ks in ([], [2], [2, 9])] == [2, 9, 2]


@pytest.mark.parametrize("width", [1, 2, 30])
@pytest.mark.parametrize("shape", ["uniform", "normal"])
def test_noise_is_said_to_have_no_clear_clusters(make_job, shape, width):
    points = getattr(np.random.default_rng(0), shape)(size=(300, width))
    job = make_job("2..4", points=points).finish()
    assert job.job.finished.startswith("no clear clusters")
    assert job.of(Notice)[-1].text.startswith("no clear clusters")


def test_cosine_tells_directions_that_cluster_from_those_that_do_not(make_job):
    noise, cosine = np.random.default_rng(0).normal(size=(300, 3)), {"kmeans.metric": "cosine"}
    assert chosen(make_job("2..4", cosine, noise).finish()).clear_clusters is False
    result = chosen(make_job("2..4", cosine, noise + 9 * np.repeat(np.eye(3), 100, 0)).finish())
    assert (result.best, result.clear_clusters) == (3, True)


def test_a_range_from_one_keeps_one_cluster_only_if_there_are_no_clear_ones(make_job):
    assert make_job("1..6").finish().job.progress.k == 4
    noise = make_job("1..3", points=np.random.default_rng(0).normal(size=(200, 2))).finish()
    assert len(noise.arrays[CENTROIDS]) == len(noise.of(Clusters)[-1].centroids) == 1


@pytest.mark.parametrize(("k", "way"), [("2..4", "higher"), ("4..6", "lower")])
def test_a_best_k_at_the_edge_is_pointed_out(make_job, k, way):
    assert f"edge of the range, so a {way} one" in make_job(k).finish().job.finished


@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
def test_a_few_repeated_points_are_that_many_clear_clusters(make_job, scale):
    points = np.repeat([[0.0, 1], [5, 1], [9, 7]], 20, axis=0) * scale
    result = chosen(make_job("2..3", points=points).finish())
    assert (result.best, result.warning) == (3, "")


def test_two_points_have_no_score_and_still_finish(make_job):
    assert make_job("1..2", points=POINTS[:2]).finish().job.progress.k == 1


def test_resuming_after_any_step_ends_bit_for_bit(make_job):
    settings = {"kmeans.breath": 1}
    unbroken, resumed = make_job("3..5", settings).finish(), make_job("3..5", settings)
    while not resumed.job.finished:
        resumed = make_job("3..5", settings, after=resumed.advance(1))
        assert len(resumed.arrays[CENTROIDS]) == resumed.job.progress.k
    assert resumed.job.progress == unbroken.job.progress
    assert identical(resumed.arrays, unbroken.arrays)
    assert resumed.snapshot().state["choice"] == unbroken.snapshot().state["choice"]


def test_other_towers_go_on_with_the_fits_so_far(make_job):
    moved = make_job(towers=3, after=until_fitted(make_job(), 3)).finish()
    assert ([fit.k for fit in moved.of(Fit)], moved.job.progress.k) == ([4, 5, 6], 4)


def test_a_pick_takes_no_step_and_waits_for_its_k_to_be_fitted(make_job):
    job = until_fitted(make_job(), 3).change({"kmeans.pick": 5})
    assert "until 5 is fitted" in job.of(Notice)[-1].text
    step = job.finish().job.progress.step
    assert job.job.progress.k == 5
    for pick, k in [(2, 2), (0, 4)]:
        assert job.change({"kmeans.pick": pick}).job.finished
        assert len(job.best.arrays[CENTROIDS]) == len(job.of(Clusters)[-1].centroids) == k
    assert job.job.progress.step == step


def test_new_settings_or_points_fit_every_k_again(make_job, tmp_path):
    plain = {"kmeans.refine": False}
    job = until_fitted(make_job(), 4).change(plain)
    assert job.of(Notice)[-1].text == "kmeans.refine changed: every k is fitted again"
    assert chosen(job.finish()) == chosen(make_job(settings=plain).finish())
    assert job.change(plain).job.finished
    np.save(tmp_path / "p.npy", blobs(5, 30, 3)[0])
    job.change({}, job.spec.data.reread(job.spec.config, None))
    assert job.finish().job.progress.k == 5
    steps = [step.step for step in job.of(Step)]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize(
    ("given", "stored"), [(5, 5), ("5", 5), (5.0, 5), ("5..5", 5), (" 2 .. 12 ", "2..12")]
)
def test_one_k_is_stored_as_a_number_and_a_range_as_text(given, stored):
    assert repr(keys.check({"kmeans.k": given})["kmeans.k"]) == repr(stored)


@pytest.mark.parametrize(
    ("k", "settings", "message"),
    [
        ("12..2", {}, "low end comes first"),
        *((k, {}, "from 1 to 100,000, or a range") for k in ("0..5", "a..b", "2..", 2.5, True)),
        ("2..202", {}, "201 values; the limit is 200"),
        ("60000..60001", {}, "120,001 centroids in all"),
        ("150..161", {}, "only 160 distinct points: end the range"),
        ("2..6", {"kmeans.init": "start.csv"}, "fits only one k"),
        ("2..6", {"kmeans.pick": 7}, "must be in the run's range 2..6"),
        (4, {"kmeans.pick": 3}, "this run has only k = 4"),
    ],
)
def test_a_bad_range_or_pick_is_refused_with_its_cause(make_job, k, settings, message):
    with pytest.raises(InputError, match=message):
        make_job(k, settings)
