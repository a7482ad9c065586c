import numpy as np

from gputui.tui.plot.cluster_colors import color

CONTEXTS = np.random.default_rng(0).uniform(size=(300, 2))


def test_no_colour_repeats_while_there_are_enough():
    assert sorted(color(CONTEXTS[:10], 10)) == list(range(10))


def test_nearest_neighbours_differ():
    apart = np.linalg.norm(CONTEXTS[:, None] - CONTEXTS, axis=2)
    np.fill_diagonal(apart, np.inf)
    colors = color(CONTEXTS, 10)
    assert (colors != colors[apart.argmin(axis=1)]).all()


def test_colours_stay_with_their_clusters_as_those_move_and_are_renumbered():
    before = color(CONTEXTS[:30], 10)
    after = color(CONTEXTS[:30][:4:-1] + 0.002, 10, (CONTEXTS[:30], before))
    assert (after == before[:4:-1]).mean() > 0.9


def test_clusters_that_come_together_get_different_colours():
    apart, together = np.array([[0, 0], [0.5, 1], [1, 0]]), np.array([[0.4, 0], [0.5, 1], [0.6, 0]])
    first, _, last = color(together, 2, (apart, np.array([0, 1, 0])))
    assert first != last
