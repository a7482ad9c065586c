import numpy as np

from gputui.tui.plot.scatter import Bounds, Layer, draw, inside

CLOUD = np.random.default_rng(0).uniform(size=(500, 2))


def layer(*entries):
    """Each entry is (x, y, colour)."""
    table = np.array(entries, dtype=np.float64).reshape(-1, 3)
    return Layer(table[:, :2], table[:, 2].astype(np.intp))


def drawn(points, marks, size):
    return draw(points, marks, ("◆", "white"), ["red", "blue"], size)


def test_the_corners_of_the_frame_are_the_corner_dots():
    lines = drawn(layer((0, 0, 0), (1, 1, 0), (1.2, 0, 0)), layer(), (2, 2))
    assert [line.plain for line in lines] == [" ⠈", "⡀ "]


def test_a_cell_has_the_colour_of_most_of_its_points():
    (line,) = drawn(layer((0, 0, 1), (0, 1, 1), (0, 0.5, 0), (1, 0, 0)), layer(), (2, 1))
    assert [span.style for span in line.spans] == ["blue", "red"]


def test_a_mark_covers_its_cell_and_one_beyond_the_frame_is_an_arrow_on_the_edge():
    marks = layer((0.5, 0.5, 0), (7, 0.5, 1), (0, -3, 0))
    lines = drawn(layer((0.5, 0.5, 0)), marks, (3, 3))
    assert [line.plain for line in lines] == ["   ", " ◆→", "↓  "]


def test_an_outlier_does_not_flatten_the_rest():
    points = np.vstack([CLOUD, [1e9, 0.5]])
    positions = Bounds.around(points).normalise(points)
    assert inside(positions).tolist() == list(range(500))
    assert np.ptp(positions[:500], axis=0).tolist() == [1, 1]


def test_a_distant_cluster_is_no_outlier():
    points = np.vstack([CLOUD, CLOUD[:25] + 100])
    assert len(inside(Bounds.around(points).normalise(points))) == 525


def test_the_few_points_that_differ_from_all_the_rest_are_shown():
    points = np.vstack([np.zeros((500, 2)), [3, 4]])
    assert Bounds.around(points).normalise(points)[-2:].tolist() == [[0, 0], [1, 1]]


def test_points_on_a_line_lie_across_the_middle():
    points = np.array([[1.0, 0], [2, 0], [3, 0]])
    assert Bounds.around(points).normalise(points).tolist() == [[0, 0.5], [0.5, 0.5], [1, 0.5]]
