from dataclasses import replace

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


@pytest.mark.soak
def test_a_fit_of_float16_points_on_tensor_cores_has_the_bits_of_a_plain_float32_fit(monkeypatch):
    (card,) = cuda_stand_in.install(monkeypatch)
    points = np.random.default_rng(0).normal(size=(150, 24)).astype(np.float16)
    plain = KMeans(4, random_state=0, backend="cuda").fit(points.astype(np.float32))
    card.specs = replace(card.specs, bfloat16=True)
    half = KMeans(4, random_state=0, backend="cuda").fit(points)

    assert half.cluster_centers_.tobytes() == plain.cluster_centers_.tobytes()
    assert half.labels_.tolist() == plain.labels_.tolist()
