import pynvml
import pytest

from gputui.engine.devices import readings
from gputui.engine.devices.choice import Request
from gputui.engine.devices.claims import choose, reserve
from gputui.engine.devices.device import cpus
from gputui.engine.devices.environment import environment
from gputui.engine.errors import InputError
from gputui.engine.training.sizing import weakest_gpu
from support import cards as simulated
from support.cards import GIB


@pytest.fixture
def cards(monkeypatch):
    return simulated.install(monkeypatch, 4)


def labels(devices):
    return [device.label for device in devices]


def test_with_no_gpu_visible_towers_are_logical_cpus_and_cuda_is_hidden():
    devices = choose(Request(towers=3))
    assert labels(devices) == ["CPU 0", "CPU 1", "CPU 2"]
    assert environment(devices)["CUDA_VISIBLE_DEVICES"] == ""
    assert readings.read(devices[0]).memory > 2**20


def test_the_default_is_one_idle_gpu(cards):
    cards[0].processes = 1
    cards[1].used = 30 * GIB  # by a process that a container cannot see
    with reserve(Request(gpus=[2]))[1]:
        assert labels(choose(Request())) == ["GPU 3"]


def test_memory_that_the_driver_reserves_does_not_make_a_card_busy(cards):
    cards[0].reserved, cards[0].used = 912 * 2**20, 300 * 2**20
    (device,) = choose(Request())
    assert (device.label, readings.read(device).memory) == ("GPU 0", 300 * 2**20)


def test_a_divided_card_is_offered_as_its_slices_with_their_own_memory(cards, monkeypatch):
    first, second = cards[0].divide(0, 3)
    cards[0].unsupported += ("nvmlDeviceGetMemoryInfo",)
    first.processes = 1
    (device,) = choose(Request())
    assert (device.label, device.uuid, device.memory) == ("GPU 0.3", second.uuid, 20 * GIB)
    assert choose(Request(gpus=["0.3"])) == [device]
    assert labels(choose(Request(towers=2))) == ["GPU 1", "GPU 2"]
    with pytest.raises(InputError, match="visible ones are GPU 0.0, GPU 0.3, GPU 1"):
        choose(Request(gpus=[0]))
    for setting in ("0", second.uuid):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
        assert choose(Request()) == [device]


def test_a_card_that_hides_its_memory_is_sized_as_a_small_one(cards):
    cards[1].unsupported = ("nvmlDeviceGetMemoryInfo",)
    assert weakest_gpu(choose(Request(towers=2))).memory == 8 * GIB


def test_a_card_in_mig_mode_with_no_slice_is_passed_over_or_refused(cards):
    cards[0].divide()
    assert labels(choose(Request())) == ["GPU 1"]
    with pytest.raises(InputError, match="GPU 0 .*MIG mode, and has no slice"):
        choose(Request(gpus=[0]))


def test_busy_gpus_are_refused_unless_named(cards):
    for card in cards:
        card.processes = 1
    with pytest.raises(InputError, match=r"0 idle \(GPU 0, GPU 1, GPU 2, GPU 3 in use"):
        choose(Request())
    assert labels(choose(Request(gpus=[2, cards[0].uuid[:8]]))) == ["GPU 2", "GPU 0"]
    assert labels(choose(Request(cpu=True))) == ["CPU 0"]


def test_cuda_visible_devices_orders_and_limits_the_towers(cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    devices = choose(Request(towers=2))
    assert labels(devices) == ["GPU 3", "GPU 1"]
    assert readings.read(devices[0]).temperature == 53
    assert environment(devices)["CUDA_VISIBLE_DEVICES"] == f"{cards[3].uuid},{cards[1].uuid}"
    with pytest.raises(InputError, match="the visible ones are GPU 3, GPU 1"):
        choose(Request(gpus=[0]))
    with pytest.raises(InputError, match="3 towers need 3 GPUs"):
        choose(Request(towers=3))


def test_a_bad_visible_entry_hides_those_after_it(cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,9,1")
    with pytest.raises(InputError, match="only GPU 2 can be seen"):
        choose(Request(towers=2))


def test_a_reading_that_a_card_refuses_is_none_and_spoils_no_other(cards):
    cards[0].used = 123
    cards[0].unsupported = ("nvmlDeviceGetUtilizationRates", "nvmlDeviceGetTemperature")
    reading = readings.read(choose(Request())[0])
    assert (reading.memory, reading.utilisation, reading.temperature) == (123, None, None)


def test_a_resumed_run_keeps_its_kind_its_count_and_its_cards_where_it_can(cards):
    before = choose(Request(gpus=[3, 2]))
    assert choose(Request(), current=before) == before
    cards[3].processes = 1
    assert labels(choose(Request(), current=before)) == ["GPU 2", "GPU 0"]
    assert labels(choose(Request(towers=1), current=before, holds_current=True)) == ["GPU 3"]
    assert choose(Request(), current=cpus(2)) == cpus(2)


@pytest.mark.parametrize(
    "request_",
    [Request(towers=0), Request(gpus=[1, 1]), Request(towers=2, gpus=[0]), Request(gpus=[""])],
)
def test_a_request_that_makes_no_sense_is_refused(cards, request_):
    with pytest.raises(InputError):
        choose(request_)


def test_a_broken_driver_is_refused_and_not_taken_for_a_box_with_no_gpu(cards, monkeypatch):
    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    with pytest.raises(InputError, match="driver does not answer.*mismatch"):
        choose(Request())
    assert labels(choose(Request(cpu=True))) == ["CPU 0"]
