import importlib.metadata
import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gputui.engine.devices import choice, compatibility
from gputui.engine.devices.choice import DevicesUnusable, Request
from gputui.engine.devices.claims import choose
from gputui.engine.devices.installation import CUDNN_PACKAGE, NCCL_PACKAGE
from support import cards

OLD_DRIVER = {"driver": "550.54.15", "cuda": 12040}
NO_CUDA = {"tensorflow_has_cuda": False, "missing_libraries": ("libcudnn.so.9",)}


def machine(monkeypatch, *capabilities, **faults):
    simulated = cards.install(monkeypatch, len(capabilities), **faults)
    for card, capability in zip(simulated, capabilities, strict=True):
        card.capability = capability


def labels(request):
    return [device.label for device in choose(request)]


@pytest.mark.parametrize(
    ("capability", "faults", "words"),
    [
        ((9, 0), OLD_DRIVER, "driver 550.54.15 is too old.*install driver 555"),
        ((9, 0), {"driver": "535.10", "cuda": None}, "driver 535.10 is too old"),
        ((10, 0), {}, "no code for compute capability 10.0.*gputui run"),
        ((10, 3), {}, "compute capability 10.3"),
        ((12, 1), {}, "compute capability 12.1"),
        ((5, 2), {}, "compute capability 5.2"),
        ((7, 0), {"cudnn": (9, 11)}, "cuDNN 9.11 has dropped.*nvidia-cudnn-cu12~=9.10.2"),
        ((6, 0), {"cudnn": (9, 29)}, "cuDNN 9.29 has dropped compute capability 6.0"),
        ((9, 0), NO_CUDA | {"architecture": "aarch64"}, "aarch64 is built without CUDA(?!.*extra)"),
        ((9, 0), NO_CUDA, "uninstall tensorflow-cpu"),
        ((8, 0), {"missing_libraries": ("libcufft.so.11",)}, "libcufft.so.11.*gpu extra"),
        ((8, 0), {"missing_compiler_parts": ("ptxas",)}, "ptxas even with train.compile=false"),
        ((8, 0), {"overwritten_packages": (CUDNN_PACKAGE,)}, "PyTorch 2.11.*new environment"),
        ((9, 0), OLD_DRIVER | {"missing_compiler_parts": ("libdevice",)}, "555.*Cannot.*libdevice"),
    ],
)
def test_a_card_that_tensorflow_cannot_use_is_refused_by_name_and_left_to_other_tasks(
    monkeypatch, capability, faults, words
):
    machine(monkeypatch, capability, **faults)
    for asked in ({}, {"gpus": [0]}):
        with pytest.raises(DevicesUnusable, match=rf"^cannot use GPU 0 \(Simulated\): .*{words}"):
            choose(Request(**asked, library="TensorFlow"))
    assert labels(Request(library="CuPy")) == labels(Request()) == ["GPU 0"]
    assert labels(Request(cpu=True, library="TensorFlow")) == ["CPU 0"]
    monkeypatch.setenv("GPUTUI_TRY_ANYWAY", "1")
    assert labels(Request(library="TensorFlow")) == ["GPU 0"]


@pytest.mark.parametrize(
    ("capability", "faults"),
    [
        ((9, 0), {"driver": "555.42.02", "cuda": 12050}),
        ((9, 0), {"driver": "535.10", "cuda": 12080}),  # with the forward compatibility package
        ((9, 0), {"driver": None, "cuda": None}),
        ((8, 9), OLD_DRIVER),
        ((12, 0), {}),
        ((7, 0), {}),
        ((7, 0), {"cudnn": None}),
        ((7, 5), {"cudnn": (9, 29)}),
        (None, OLD_DRIVER),
    ],
)
def test_a_card_with_nothing_known_against_it_is_taken(monkeypatch, capability, faults):
    machine(monkeypatch, capability, **faults)
    assert labels(Request(library="TensorFlow")) == ["GPU 0"]


@pytest.mark.parametrize(
    ("faults", "words"),
    [({"has_cupy": False}, "CuPy is not installed"), ({"cuda": 11040}, "need CUDA 12")],
)
def test_k_means_needs_cupy_and_cuda_12_and_a_script_needs_neither(monkeypatch, faults, words):
    machine(monkeypatch, (8, 0), **faults)
    with pytest.raises(DevicesUnusable, match=words):
        choose(Request(library="CuPy"))
    assert labels(Request()) == ["GPU 0"]


def test_an_automatic_choice_and_the_queue_pass_over_cards_that_cannot_work(monkeypatch):
    machine(monkeypatch, (10, 0), (8, 0), (10, 0), (8, 0))
    assert labels(Request(towers=2, library="TensorFlow")) == ["GPU 1", "GPU 3"]
    queued = choice.resolve(Request(queue=True, library="TensorFlow"))
    assert [card.label for card in queued.candidates] == ["GPU 1", "GPU 3"]
    with pytest.raises(DevicesUnusable, match=r"GPU 0 \(Simulated\), GPU 2 \(Simulated\): "):
        choose(Request(towers=3, library="TensorFlow"))


def test_an_overwritten_nccl_is_refused_only_where_towers_would_use_it(monkeypatch):
    machine(monkeypatch, (8, 0), (8, 0), overwritten_packages=(NCCL_PACKAGE,))
    assert labels(Request(library="TensorFlow")) == ["GPU 0"]
    for asked in ({"towers": 2}, {"cluster": True}):
        with pytest.raises(DevicesUnusable, match="nvidia-nccl-cu12.*PyTorch.*GPUTUI_NO_NCCL=1"):
            choose(Request(**asked, library="TensorFlow"))
    monkeypatch.setenv("GPUTUI_NO_NCCL", "1")
    assert labels(Request(towers=2, library="TensorFlow")) == ["GPU 0", "GPU 1"]


def test_the_rules_describe_the_installed_wheel():
    """When this fails, read the new wheel's kernels and its XLA's PTX version, and mend them."""
    assert importlib.metadata.version("tensorflow").startswith(compatibility.TENSORFLOW_VERSION)
    folder = Path(str(importlib.metadata.distribution("tensorflow").locate_file("tensorflow")))
    if "('is_cuda_build', False)" in (folder / "python/platform/build_info.py").read_text():
        pytest.skip("this wheel is built without CUDA")
    header = (folder / "include/third_party/gpus/cuda/cuda_config.h").read_text()
    assert re.search(r'TF_CUDA_VERSION "12\.5\.', header)
    assert "TF_CUDA_COMPUTE_CAPABILITIES 60, 70, 80, 89, 90\n" in header


def test_no_extra_installs_what_a_launch_would_refuse():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    lines = [line for extra in project["optional-dependencies"].values() for line in extra]
    versions = {r.name: r.specifier for r in map(Requirement, lines)}
    assert "torch" not in versions
    assert "9.10.2.21" in versions[CUDNN_PACKAGE] and "9.11.0.98" not in versions[CUDNN_PACKAGE]
