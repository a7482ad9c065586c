import numpy as np
import pytest

from gputui.engine.kmeans import KMeans
from support import cuda_stand_in


@pytest.mark.parametrize(("n", "d"), [(901, 2), (101, 20)])
def test_two_cards_find_what_the_cpu_finds(monkeypatch, n, d):
    cards = cuda_stand_in.install(monkeypatch, count=2)
    random = np.random.default_rng(0)
    centres = random.uniform(-10, 10, (4, d))
    points = (centres[random.integers(4, size=n)] + random.normal(size=(n, d))).astype(np.float32)
    weights = random.uniform(0.5, 2, n)

    on_cards = KMeans(4, random_state=0, backend="cuda", devices=[0, 1])
    on_cards.fit(points, sample_weight=weights)
    on_cpu = KMeans(4, random_state=0, backend="cpu").fit(points, sample_weight=weights)

    assert all(card.kernels for card in cards)
    assert on_cards.labels_.tolist() == on_cpu.labels_.tolist()
    assert on_cards.inertia_ == pytest.approx(on_cpu.inertia_, rel=1e-6)
    np.testing.assert_allclose(on_cards.cluster_centers_, on_cpu.cluster_centers_, 1e-6)
