"""Pretrained bases, from folders and from a Hub."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.tokens import base
from support import mock_hub
from support.tiny_models import FAMILIES, random_weights, tiny_architecture, write_tiny_model

pytestmark = pytest.mark.usefixtures("home")
NORM = "model.norm.weight"


@pytest.fixture
def model(tmp_path):
    return write_tiny_model(tmp_path / "model")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    folder = write_tiny_model(tmp_path / "served", shards=2)
    (folder / "consolidated.safetensors").write_text("another format")
    with mock_hub.serve(folder, tmp_path / "hub", monkeypatch) as server:
        yield server


def rewrite(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path)


def assert_reads(prepared, folder, family="llama", dtype="float32"):
    expected = random_weights(tiny_architecture(family).weight_shapes())
    weights = dict(base.read_weights(prepared, folder))
    assert list(weights) == list(expected)
    for name, weight in weights.items():
        assert weight.dtype == dtype and np.array_equal(weight, expected[name].astype(dtype))


@pytest.mark.parametrize("family", FAMILIES)
def test_sharded_weights_are_read_in_their_stored_type(tmp_path, family):
    folder = write_tiny_model(tmp_path / "model", family, shards=3, dtype="bfloat16")
    prepared, _ = base.prepare(str(folder))
    assert prepared.architecture == tiny_architecture(family)
    assert_reads(prepared, tmp_path / "data", family, "bfloat16")


def test_gpt2_may_lack_its_prefix_and_hold_masks(tmp_path):
    folder = write_tiny_model(tmp_path / "model", "gpt2")
    mask = {"h.0.attn.bias": np.ones((1, 1, 4, 4), bool)}
    rewrite(folder, lambda w: {k.removeprefix("transformer."): v for k, v in w.items()} | mask)
    assert_reads(base.prepare(str(folder))[0], tmp_path / "data", "gpt2")


def test_a_folder_is_read_once_and_may_then_be_overwritten(model, tmp_path):
    prepared, progress = base.prepare(str(model))[0], []
    assert base.prepare(str(model), lambda *done: progress.append(done))[0] == prepared
    assert not progress
    with (model / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(bytes(4))
    assert base.prepare(str(model))[0].weights != prepared.weights
    assert_reads(prepared, tmp_path / "data")


def test_stop_tokens_come_from_both_configs_however_they_were_saved(model):
    (model / "generation_config.json").write_bytes(b'\xef\xbb\xbf{"eos_token_id":\r\n[0, 2, 9999]}')
    assert base.prepare(str(model))[0].stop_tokens == (2, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if k != NORM}, f"lack {NORM}"),
        (lambda w: w | {"score.weight": w[NORM]}, "score.weight.*gputui run"),
        (lambda w: w | {NORM: w[NORM][:5]}, rf"{NORM} has the shape \[5\].*\[32\]"),
        (lambda w: w | {NORM: w[NORM].astype("int8")}, "weights of type I8"),
        (lambda w: w | {"lm_head.weight": -w["model.embed_tokens.weight"]}, "differs from the emb"),
    ],
)
def test_wrong_tensors_are_refused_by_name(model, change, message):
    rewrite(model, change)
    with pytest.raises(InputError, match=message):
        base.prepare(str(model))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.safetensors", "pytorch_model.bin", "Pickled weights"),
        ("config.json", "adapter_config.json", "is a PEFT adapter"),
        ("config.json", "params.json", "has no config.json"),
        ("tokenizer.json", "model.safetensors", "not a safetensors file"),
        ("model.safetensors", "config.json", "config.json cannot be read"),
    ],
)
def test_a_folder_that_is_no_model_is_explained(model, old, new, message):
    (model / old).replace(model / new)
    with pytest.raises(InputError, match=f"model.base .*{message}"):
        base.prepare(str(model))


def test_a_truncated_or_missing_shard_is_named(tmp_path):
    folder = write_tiny_model(tmp_path / "model", shards=2)
    shard = folder / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{shard.name} is cut short"):
        base.prepare(str(folder))
    shard.unlink()
    with pytest.raises(InputError, match=f"{shard.name} is missing"):
        base.prepare(str(folder))


def test_a_download_is_pinned_takes_disk_once_and_outlives_the_hub(hub, tmp_path):
    progress = []
    prepared, folder = base.prepare("owner/tiny", lambda *done: progress.append(done))
    assert (prepared.name, prepared.revision) == ("owner/tiny", mock_hub.COMMIT)
    assert "consolidated.safetensors" not in hub.downloads and "tokenizer.json" in hub.downloads
    size = sum(stored.size for stored in prepared.stored)
    assert progress.count((size, size)) == 2  # once downloaded, and once checked
    copy = cache.folder() / prepared.stored[0].file_name
    assert copy.samefile(folder / "model-00001-of-00002.safetensors")
    hub.is_down = True
    assert base.prepare("owner/tiny")[0] == prepared
    assert base.prepare(f"owner/tiny@{mock_hub.COMMIT}")[0] == prepared
    shutil.rmtree(tmp_path / "hub")
    assert_reads(prepared, tmp_path / "data")
    with pytest.raises(InputError, match="the Hub cannot be reached"):
        base.prepare("owner/tiny")


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub):
    (hub.folder / "config.json").write_text(json.dumps({"model_type": "mixtral"}))
    with pytest.raises(InputError, match="mixtral.*gputui run"):
        base.prepare("owner/tiny")
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/gated", "is gated. Accept its terms"),
        ("owner/absent", "no such model"),
        ("owner/tiny@v9", "has no revision v9"),
        ("three/part/name", "neither a folder nor a Hub name"),
        ("/absent/folder", "does not exist"),
    ],
)
def test_a_name_that_cannot_be_fetched_is_explained(hub, name, message):
    with pytest.raises(InputError, match=message):
        base.prepare(name)
