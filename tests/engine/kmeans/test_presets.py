import copy

import numpy as np
import pytest

from gputui.engine.kmeans import KMeans, presets
from gputui.engine.kmeans.config import KMeansConfig

POINTS = np.random.default_rng(0).random((4000, 6)).astype(np.float32)


@pytest.fixture
def large(monkeypatch):
    """Makes these few points count as a large input."""
    monkeypatch.setattr(presets, "_SMALL_PASS", 1)
    monkeypatch.setattr(presets, "_LARGE_PASS", 1)


def fit(**arguments):
    return KMeans(30, random_state=0, **arguments).fit(POINTS)


def test_on_a_small_input_every_preset_searches_to_the_end_from_k_means_plus_plus():
    whole = fit(preset="thorough", init="k-means++").cluster_centers_
    for preset in ("quick", "standard", "thorough"):
        assert np.array_equal(fit(preset=preset).cluster_centers_, whole)


def test_on_a_large_input_each_preset_takes_more_rounds_for_a_lower_inertia(large, capsys):
    inertias, rounds = [], []
    for preset in ("quick", "standard", "thorough"):
        inertias.append(fit(preset=preset, verbose=1).inertia_)
        rounds.append(len(capsys.readouterr().out.splitlines()) - 1)
    assert inertias[0] > inertias[1] > inertias[2]
    assert rounds[0] == 0 < rounds[1] < rounds[2]


def test_a_descent_ends_at_the_first_update_that_would_gain_too_little(large):
    early = fit(init="random", refine=False)

    def gain_after(iterations):
        model = fit(init="random", refine=False, max_iter=iterations)
        means = np.array([POINTS[model.labels_ == j].mean(axis=0) for j in range(30)])
        return 1 - np.square(POINTS - means[model.labels_]).sum() / model.inertia_

    assert gain_after(early.n_iter_) < 5e-4 < gain_after(early.n_iter_ - 1)


@pytest.mark.parametrize("limit", [{"tol": 1e-4}, {"max_iter": 300}, {"tol": 0}])
def test_a_given_limit_and_seeding_mean_the_same_under_every_preset(large, limit):
    given = {"init": "k-means++", "refine": False} | limit
    quick, thorough = (fit(preset=preset, **given) for preset in ("quick", "thorough"))
    assert quick.n_iter_ == thorough.n_iter_ > fit(init="k-means++", refine=False).n_iter_
    assert np.array_equal(quick.cluster_centers_, thorough.cluster_centers_)


def test_a_clone_still_leaves_its_defaults_to_the_preset(large):
    model = fit(preset="quick")
    clone = KMeans(**copy.deepcopy(model.get_params()))
    assert (clone.init, clone.max_iter, clone.tol) == ("k-means++", 300, 1e-4)
    assert np.array_equal(clone.fit(POINTS).cluster_centers_, model.cluster_centers_)


def test_settings_from_before_presets_spare_no_work_at_any_size():
    effort = presets.effort_for(KMeansConfig(k=1024), 10**7, 384)
    assert (effort.init, effort.min_gain, effort.min_round_gain) == ("k-means++", 0, 0)


def test_an_unknown_preset_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=r"preset.*quick.*standard.*thorough"):
        fit(preset="fast")
