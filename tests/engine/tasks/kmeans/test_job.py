import msgspec
import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, Reading, cpus
from gputui.engine.errors import InputError
from gputui.engine.events import BaseEvent, Clusters, Notice, Scatter, Step
from gputui.engine.kmeans import KMeans, presets, updates
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.kmeans.config import KMeansRunConfig
from gputui.engine.tasks.kmeans.data import CENTROIDS, PointSet
from gputui.engine.tasks.kmeans.job import Clustering
from support import cuda_stand_in
from support.blobs import blobs, missed, squared_distances
from support.jobs import JobDriver
from support.runs import ENDLESS_K_MEANS
from support.specs import identical

POINTS, CENTRES = blobs(9, 40, 3)


@pytest.fixture
def make_job(tmp_path, home):
    def make_job(settings=None, towers=1, after=None, points=POINTS):
        np.save(tmp_path / "p.npy", points)
        base = {"data.train": tmp_path / "p.npy", "kmeans.k": 9, "kmeans.init": "random"}
        config = keys.build(KMeansRunConfig, keys.check(base | (settings or {})))
        spec = RunSpec(config, PointSet.prepare(config))
        return JobDriver(Clustering(spec, cpus(towers), tmp_path), spec, after)

    return make_job


def test_each_round_is_kept_or_undone_and_m_falls_to_zero(make_job):
    job = make_job().finish()
    first, *rounds = job.decisions
    assert (first.round, first.accepted, first.breath) == (0, True, 0)
    assert {decision.accepted for decision in rounds} == {True, False}
    for before, decision in zip(job.decisions, rounds, strict=False):
        assert decision.accepted == (decision.valid_loss < before.best_loss)
        assert decision.best_loss == min(decision.valid_loss, before.best_loss)
    assert sorted({decision.breath for decision in rounds}) == [1, 2, 3, 4, 5]
    inertia = squared_distances(POINTS, job.arrays[CENTROIDS]).min(axis=1).sum()
    assert job.job.progress.inertia == pytest.approx(inertia)
    assert job.job.progress.best_loss == pytest.approx(inertia / 360)


def test_a_run_gives_what_the_estimator_gives_for_the_same_seed(make_job):
    fitted = KMeans(9, init="random", random_state=3).fit(POINTS)
    assert (make_job({"seed": 3}).finish().arrays[CENTROIDS] == fitted.cluster_centers_).all()


def test_towers_share_the_points_and_agree_with_one(make_job):
    one, seven = (make_job({"kmeans.refine": False}, towers).finish() for towers in (1, 7))
    np.testing.assert_allclose(seven.arrays[CENTROIDS], one.arrays[CENTROIDS], atol=1e-10)
    step = seven.of(Step)[-1]
    assert [tower.rows for tower in step.towers[2:4]] == [(104, 156), (156, 207)]
    assert step.inertia == pytest.approx(360 * step.loss)


@pytest.mark.parametrize("batch_size", [0, 100])
def test_resuming_after_any_step_ends_bit_for_bit(make_job, batch_size):
    settings = {"kmeans.batch_size": batch_size, "kmeans.max_iter": 8, "kmeans.breath": 2}
    unbroken, resumed = make_job(settings, 2).finish(), make_job(settings, 2)
    while not resumed.job.finished:
        resumed = make_job(settings, 2, after=resumed.advance(1))
        assert len(resumed.arrays[CENTROIDS]) == 9
    assert resumed.job.progress == unbroken.job.progress
    assert identical(resumed.arrays, unbroken.arrays)


def test_a_finished_run_goes_on_with_more_iterations_or_with_refinement(make_job):
    plain = {"kmeans.refine": False, "kmeans.max_iter": 2}
    job = make_job(plain).finish()
    assert job.job.finished == "reached kmeans.max_iter after 2 iterations"
    job.change({"kmeans.max_iter": 4}).finish()
    assert identical(job.arrays, make_job(plain | {"kmeans.max_iter": 4}).finish().arrays)
    before = job.job.progress.inertia
    assert job.change({"kmeans.refine": True}).finish().job.progress.inertia < before


def test_new_points_are_clustered_from_the_best_centroids(make_job, tmp_path):
    job = make_job().finish()
    before = job.arrays[CENTROIDS]
    np.save(tmp_path / "p.npy", (POINTS[:300] + 0.5).astype(np.float32))
    job.change({}, job.spec.data.reread(job.spec.config, None))
    np.testing.assert_allclose(job.arrays[CENTROIDS], before, rtol=1e-6)
    assert job.finish().job.progress.n_points == 300
    np.save(tmp_path / "p.npy", POINTS[:, :2])
    with pytest.raises(InputError, match="now have 2 columns"):
        job.spec.data.reread(job.spec.config, None)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_last_plot_shows_the_result_on_the_points_plane(make_job, width):
    points = blobs(9, 40, width)[0]
    job = make_job(points=points).finish()
    (scatter,), last = job.of(Scatter), job.of(Clusters)[-1]
    labels = squared_distances(points, job.arrays[CENTROIDS]).argmin(axis=1)
    assert (last.labels, last.sizes) == (labels.tolist(), np.bincount(labels).tolist())
    means = [np.array(scatter.points)[labels == cluster].mean(axis=0) for cluster in range(9)]
    np.testing.assert_allclose(last.centroids, means, atol=0.1)


def test_breathing_out_keeps_the_neighbour_of_a_removed_centroid():
    centroids = np.array([[0.0], [0.1], [10], [10.1], [20]])
    kept = updates.breathe_out(centroids, np.array([1, 2, 3, 4, 99]), 2)
    assert kept.ravel().tolist() == [0.1, 10.1, 20]


def test_small_whole_numbers_between_commas_are_two_columns_for_points_and_start(
    make_job, tmp_path
):
    (tmp_path / "p.csv").write_text("0,0\n0,2\n10,10\n10,12\n")
    (tmp_path / "start.csv").write_text("1,5\n9,5\n")
    files = {"data.train": tmp_path / "p.csv", "kmeans.init": tmp_path / "start.csv"}
    job = make_job(files | {"kmeans.k": 2}).finish()
    assert job.arrays[CENTROIDS].tolist() == [[0, 1], [10, 11]]


def test_on_simulated_cards_a_run_streams_with_a_notice_and_finds_what_the_cpu_finds(
    make_job, tmp_path, monkeypatch
):
    points, settings = blobs(9, 4000, 3)[0], {"kmeans.max_iter": 2, "kmeans.breath": 1}
    on_cpu = make_job(settings, points=points).finish()
    cuda_stand_in.install(monkeypatch, count=2, memory=300_000)
    cards = [Device("gpu", index) for index in (3, 1)]
    monkeypatch.setattr(readings, "read", lambda device: Reading())
    on_cards = JobDriver(Clustering(on_cpu.spec, cards, tmp_path), on_cpu.spec).finish()
    assert [tower.device for tower in on_cards.of(Step)[-1].towers] == ["GPU 3", "GPU 1"]
    assert [notice.text[:8] for notice in on_cards.of(Notice)] == ["tower 0:", "tower 1:"]
    assert on_cards.job.progress.inertia == pytest.approx(on_cpu.job.progress.inertia)


def test_going_on_from_a_finished_run_breathes_again_and_never_loses_the_best(make_job):
    job = make_job({"kmeans.max_iter": 0}).finish().change({"kmeans.max_iter": 300}).finish()
    assert missed(job.arrays[CENTROIDS], CENTRES) == 0
    best = job.job.progress.inertia
    job.change({"kmeans.batch_size": 8, "kmeans.max_iter": 9, "kmeans.refine": False}).finish()
    assert (job.decisions[-1].accepted, job.job.progress.inertia) == (False, best)


def test_changed_points_that_standardise_differently_keep_the_centroids_in_place(
    make_job, tmp_path
):
    job = make_job({"points.standardise": True}).finish()
    before = job.spec.data.points.to_source_units(job.arrays[CENTROIDS])
    np.save(tmp_path / "p.npy", np.vstack([POINTS, POINTS + 500]))
    job.change({}, job.spec.data.reread(job.spec.config, None))
    np.testing.assert_allclose(job.spec.data.points.to_source_units(job.arrays[CENTROIDS]), before)


def test_a_file_of_centroids_is_matched_to_the_points_by_column_name(make_job, tmp_path):
    (tmp_path / "p.csv").write_text("x,y\n0,5\n1,9\n")
    (tmp_path / "start.csv").write_text("y,x\n7,2\n")
    files = {"data.train": tmp_path / "p.csv", "kmeans.init": tmp_path / "start.csv"}
    assert make_job(files | {"kmeans.k": 1}).arrays[CENTROIDS].tolist() == [[2, 7]]


def test_a_run_on_tiny_points_finds_the_clusters_of_the_unscaled(make_job):
    settings = {"kmeans.init": "k-means++", "kmeans.refine": False}
    plain, tiny = (
        make_job(settings, points=(POINTS * scale).astype(np.float32)).finish().arrays[CENTROIDS]
        for scale in (1, 1e-25)
    )
    np.testing.assert_allclose(tiny * 1e25, plain, atol=1e-4)


@pytest.mark.parametrize("width", [2, 64])
def test_a_cosine_centroid_is_drawn_in_the_middle_of_its_cluster(make_job, width):
    random = np.random.default_rng(0)
    points = np.repeat(random.normal(size=(3, width)), 100, axis=0)
    points += random.normal(size=points.shape)
    job = make_job({"kmeans.metric": "cosine", "kmeans.k": 3}, points=points).finish()
    drawn, clusters = np.array(job.of(Scatter)[-1].points), job.of(Clusters)[-1]
    middles = [drawn[np.array(clusters.labels) == label].mean(axis=0) for label in range(3)]
    np.testing.assert_allclose(clusters.centroids, middles, atol=0.01)


@pytest.mark.soak
@pytest.mark.parametrize("k", [9, 5000])
def test_an_hour_of_quick_steps_adds_under_5_mb_to_the_journal(make_job, tmp_path, k):
    points = np.random.default_rng(0).normal(size=(20_000, 3))
    spec = make_job(ENDLESS_K_MEANS | {"kmeans.k": k}, points=points).spec
    now = 0.0
    job = JobDriver(Clustering(spec, cpus(2), tmp_path, lambda: now), spec)
    while now < 3600:
        assert not job.job.finished
        job.consume(job.job.advance())
        reported = isinstance(job.records[-1], Step | Clusters)
        now += 0.0 if reported else 0.25 if now < 600 else 2.0
    plots = job.of(Clusters)
    assert sum(len(msgspec.json.encode(event)) for event in job.of(BaseEvent)) < 4.5e6
    assert len(plots) > 60 and len(plots[-1].centroids) == min(k, 1024)


@pytest.mark.parametrize("preset", ["quick", "standard"])
def test_a_run_that_its_preset_ended_early_resumes_exactly_and_goes_on_when_thorough(
    make_job, monkeypatch, preset
):
    monkeypatch.setattr(presets, "_SMALL_PASS", 1)
    monkeypatch.setattr(presets, "_LARGE_PASS", 1)
    points = np.random.default_rng(0).random((2000, 3))
    settings = {"kmeans.k": 20, "kmeans.init": "auto", "kmeans.preset": preset}
    unbroken, resumed = (make_job(settings, points=points) for _ in range(2))
    while not resumed.job.finished:
        resumed = make_job(settings, after=resumed.advance(1), points=points)
    assert identical(resumed.arrays, unbroken.finish().arrays)
    assert "would gain too little" in unbroken.decisions[0].reason
    assert unbroken.job.finished.endswith("; kmeans.preset=thorough may gain more")

    unbroken.change({"kmeans.preset": "thorough"})
    assert unbroken.finish().job.progress.inertia < resumed.job.progress.inertia
    assert "thorough" not in unbroken.job.finished
