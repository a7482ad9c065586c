"""`export --hf` and `--adapter`."""

import json

import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.jobs import WEIGHTS
from gputui.engine.tasks.tokens import base
from gputui.engine.tasks.tokens.export import folders
from support.scripts import needs_frameworks
from support.tiny_models import FAMILIES, write_tiny_model
from support.token_exports import assert_oracle_agrees, export, random_checkpoint

pytestmark = pytest.mark.usefixtures("home", "device_names")


@pytest.fixture
def model(tmp_path):
    return write_tiny_model(tmp_path / "model")


@needs_frameworks
def test_transformers_and_peft_load_every_family_with_our_loss(model, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "SHARD_BYTES", 100_000)
    exports = []
    for family in FAMILIES:
        tiny = write_tiny_model(tmp_path / f"{family}-base", family, dtype="bfloat16")
        targets = {"lora.targets": "q_proj,down_proj"} if family == "qwen2" else {}
        lora = random_checkpoint(tmp_path / family, tiny, targets)
        exports += [(lora, export(lora, what)[0]) for what in ("hf", "adapter")]
    full = random_checkpoint(tmp_path / "full", model, {"lora.rank": 0})
    scratch = random_checkpoint(tmp_path / "scratch")
    exports += [(checkpoint, export(checkpoint, "hf")[0]) for checkpoint in (full, scratch)]
    assert (tmp_path / "mistral/model.hf/model-00002-of-00002.safetensors").exists()
    assert_oracle_agrees(exports)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_an_export_is_a_base_for_another_run(model, tmp_path, dtype):
    checkpoint = random_checkpoint(tmp_path / "run", model, {"lora.rank": 0})
    exported, _ = base.prepare(str(export(checkpoint, "hf", dtype=dtype)[0]))
    assert exported.architecture == checkpoint.spec.data.base.architecture
    assert (exported.dtype, exported.stop_tokens[0]) == (dtype, 2)
    for name, weight in base.read_weights(exported, tmp_path / "data"):
        assert np.array_equal(weight, checkpoint.arrays[WEIGHTS + name].astype(dtype))


def test_a_failed_export_leaves_the_earlier_one_which_a_good_one_replaces(model, tmp_path):
    checkpoint = random_checkpoint(tmp_path / "run", model, {"lora.rank": 0})
    folder, _ = export(checkpoint, "hf")
    checkpoint.arrays[WEIGHTS + "model.norm.weight"][0] = 1e6
    with pytest.raises(InputError, match="model.norm.weight has values too large for float16"):
        export(checkpoint, "hf", dtype="float16")
    assert json.loads((folder / "config.json").read_text())["torch_dtype"] == "float32"
    export(checkpoint, "hf", dtype="bfloat16")
    assert json.loads((folder / "config.json").read_text())["torch_dtype"] == "bfloat16"
    assert not list(folder.parent.glob(".*.part"))


def test_what_cannot_be_exported_is_refused(model, tmp_path):
    checkpoint = random_checkpoint(tmp_path / "run", model, {"lora.rank": 0})
    with pytest.raises(InputError, match="has no adapter.*--hf"):
        export(checkpoint, "adapter")
    with pytest.raises(InputError, match="--hf takes a --dtype of .* not q8_0"):
        export(checkpoint, "hf", dtype="q8_0")
    with pytest.raises(InputError, match="the run's own base"):
        export(checkpoint, "hf", model)
    with pytest.raises(InputError, match="holds other things"):
        export(checkpoint, "hf", write_tiny_model(tmp_path / "another model"))
