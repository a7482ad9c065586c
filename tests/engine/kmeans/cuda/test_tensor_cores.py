"""The two products on tensor cores: their bounds, the choice between them, and their first test."""

from dataclasses import replace

import numpy as np
import pytest

from gputui.engine.devices.device import Device
from gputui.engine.doctor import kmeans_probe
from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.cuda import open_shard, verification
from gputui.engine.kmeans.cuda.kernels import Program
from gputui.engine.kmeans.cuda.shard import CudaShard
from support.cuda_host_kernels import build
from support.cuda_reference import answers, assert_matches_reference, assert_same_bits, sample

FLOAT32 = np.dtype(np.float32)
PRODUCTS = ("both", "coarse", "fine")
soak = pytest.mark.soak


@pytest.fixture
def tensor_card(card, monkeypatch, request):
    if request.node.get_closest_marker("gpu") and not card.specs.bfloat16:
        pytest.skip("this card has no tensor cores for bfloat16")
    monkeypatch.setattr(card, "specs", replace(card.specs, bfloat16=True))
    return card


@pytest.fixture
def plant(simulated_card, monkeypatch):
    """Gives the simulated card tensor cores, and a mistake in their kernels."""
    simulated_card.specs = replace(simulated_card.specs, bfloat16=True)
    correct = Program.source

    def plant(right, wrong):
        assert Program.choose(FLOAT32, 20, True).source().count(right) == 1
        monkeypatch.setattr(Program, "source", lambda self: correct(self).replace(right, wrong))

    return plant


def contenders(card, points, centroids, products):
    return verification.Trial.run(card, points, centroids, products).measured


def hard(kind, n=128, d=24, k=120):
    """Returns points that are mostly in doubt after the coarse product, and their centroids."""
    rows = sample(n + k, d, 1)[0]
    random = np.random.default_rng(0)
    if kind == "far from the origin":
        rows += 8 * np.resize([1, -1, 0], (n + k, 1))
    elif kind == "near-duplicates":
        rows = rows[random.integers(5, size=n + k)] + rows / 50
    elif kind == "one dominant column":
        rows[:, 0] += 30 * random.integers(5, size=n + k)
    elif kind == "beyond float16's range":
        rows[1::4] *= 1e6
    return rows[:n], rows[n:]


HARD = ["far from the origin", "near-duplicates", "one dominant column", "beyond float16's range"]


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=soak)])
@pytest.mark.parametrize("d", [20, *(pytest.param(d, marks=soak) for d in (17, 128, 401, 1024))])
def test_near_ties_that_round_as_badly_as_can_be_are_labelled_correctly(tensor_card, d, dtype):
    assert verification.trusted_products(tensor_card, np.dtype(dtype), d) == "both"


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        (130, 101, 9),
        *(pytest.param(*shape, marks=soak) for shape in [(260, 128, 300), (140, 770, 140)]),
    ],
)
def test_every_product_gives_the_bits_of_the_plain_one(tensor_card, n, d, k):
    points, centroids, weights = sample(n, d, k)
    plain = CudaShard(tensor_card, points, weights, k, None)
    expected = assert_matches_reference(plain, points, centroids, weights)
    for products in PRODUCTS:
        shard = CudaShard(tensor_card, points, weights, k, products)
        assert_same_bits(answers(shard, centroids, n), expected)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_ordinary_points_of_any_size_need_only_the_coarse_product(tensor_card, scale):
    points, centroids = (np.float32(scale * rows) for rows in sample(256, 24, 120, offset=50)[:2])
    both, coarse, fine = (contenders(tensor_card, points, centroids, name) for name in PRODUCTS)
    assert both.tolist() == coarse.tolist()
    assert fine.mean() < coarse.mean() < 1.1


@pytest.mark.parametrize("kind", [HARD[0], *(pytest.param(kind, marks=soak) for kind in HARD[1:])])
def test_points_that_are_mostly_in_doubt_fall_back_on_the_fine_product(tensor_card, kind):
    points, centroids = hard(kind)
    both, coarse, fine = (contenders(tensor_card, points, centroids, name) for name in PRODUCTS)
    assert both.tolist() == fine.tolist()
    assert coarse.mean() > 2 * fine.mean()
    assert_matches_reference(CudaShard(tensor_card, points, None, 120), points, centroids)


@soak
@pytest.mark.parametrize("kind", HARD)
def test_the_coarse_product_alone_is_right_where_it_is_slow(tensor_card, kind):
    points, centroids = hard(kind)
    assert_matches_reference(CudaShard(tensor_card, points, None, 120, "coarse"), points, centroids)


@soak
def test_only_the_blocks_in_doubt_fall_back_even_beside_a_centroid_with_no_bound(tensor_card):
    easy, centroids, _ = sample(256, 24, 500)
    centroids[100:140] = 3 + centroids[100:140] / 8
    centroids[1] = 1e6
    points = np.concatenate([easy, 3 + easy[:128] / 8])
    both, coarse, fine = (contenders(tensor_card, points, centroids, name) for name in PRODUCTS)
    assert both[:256].tolist() == coarse[:256].tolist() != fine[:256].tolist()
    assert both[256:].tolist() == fine[256:].tolist() != coarse[256:].tolist()


SMALL_BOUNDS = {
    "float16's rounding": (20, "ROUNDING = 0x1p-10", "ROUNDING = 0.95 * 0x1p-10", "fine"),
    "bfloat16's rounding": (20, "ROUNDING = 0x1p-15", "ROUNDING = 0x1p-18", None),
    "underflow": (20, "d * 0x1p-28", "0", "fine"),
    "overflow": (20, "LARGEST = 0x1p29", "LARGEST = 0x1p60", "fine"),
    "truncated sums": (2048, "(Precision::PRODUCTS * d + 64)", "64", None),
}


@pytest.mark.parametrize(
    "bound", [pytest.param(name, marks=[soak] * (i > 0)) for i, name in enumerate(SMALL_BOUNDS)]
)
def test_a_bound_that_is_too_small_is_caught_and_its_product_is_not_used(
    simulated_card, plant, bound
):
    d, right, wrong, trusted = SMALL_BOUNDS[bound]
    plant(right, wrong)
    points, centroids = verification.near_ties(d, FLOAT32)
    shard = open_shard(points, None, 0, len(centroids))

    assert verification.trusted_products(simulated_card, FLOAT32, d) == trusted
    assert "failed a test on CUDA device 0" in shard.notice
    exact = np.stack([np.square(centroids - np.float64(point)).sum(axis=1) for point in points])
    assert shard.nearest(centroids, 0, len(points))[0].tolist() == exact.argmin(axis=1).tolist()


def test_a_bound_that_is_too_small_would_mislabel_a_near_tie(simulated_card, plant):
    points, centroids = verification.near_ties(20, FLOAT32)
    right = verification.Trial.run(simulated_card, points, centroids, "coarse").labels
    plant(*SMALL_BOUNDS["float16's rounding"][1:3])
    wrong = verification.Trial.run(simulated_card, points, centroids, "coarse").labels
    assert (wrong != right).any()


@soak
def test_the_doctor_names_a_product_that_mislabels(plant):
    plant(*SMALL_BOUNDS["float16's rounding"][1:3])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(GputuiError, match="float16 product"):
        patch.setattr(kmeans_probe, "_WIDE_COLUMNS", 20)
        list(kmeans_probe.stages(Device("gpu", 0)))


def test_a_sound_card_is_tested_once_and_gets_no_notice(simulated_card):
    simulated_card.specs = replace(simulated_card.specs, bfloat16=True)
    points = sample(9, 20, 1)[0]
    assert open_shard(points, None, 0, 3).notice is None
    assert "shortlist" in simulated_card.kernels
    simulated_card.kernels.clear()
    open_shard(points, None, 0, 3)
    assert simulated_card.kernels == []


def test_a_card_too_full_for_the_test_is_still_used_or_clearly_refused(simulated_card):
    simulated_card.specs = replace(simulated_card.specs, bfloat16=True)
    points, centroids, _ = sample(9, 20, 2)
    simulated_card.memory = 30_000
    assert_matches_reference(open_shard(points, None, 0, 2), points, centroids)
    simulated_card.memory = 1000
    with pytest.raises(GputuiError, match="out of memory"):
        open_shard(points, None, 0, 2)


def test_the_simulation_rounds_to_float16_as_numpy_does():
    module = build("""extern "C" __global__ void round_trip(float* values, int count) {
      for (int i = threadIdx.x; i < count; i += 32) values[i] = from_float16(to_float16(values[i]));
    }""")
    exact = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16), np.float32(2**16))
    ties = (exact[1:] + exact[:-1]) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.concatenate([values, -values])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16).astype(np.float32)
    module.launch("round_trip", 1, 32, (values, np.int32(len(values))))
    assert values.tobytes() == expected.tobytes()
