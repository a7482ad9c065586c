"""`export --gguf`, against llama.cpp."""

import json

import gguf
import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.architecture import RopeScaling
from gputui.engine.tasks.tokens.export.gguf_vocabulary import PRE_TOKENIZERS
from support import llama_cpp
from support.llama_cpp import needs_llama_cpp
from support.tiny_models import CHAT_TEMPLATE, FAMILIES, write_tiny_model
from support.token_exports import (
    MESSAGES,
    export,
    load_decoder,
    open_tokenizer,
    our_logits,
    random_checkpoint,
)

pytestmark = pytest.mark.usefixtures("home", "device_names")
PROMPT = "the cat is on the dog"
AWKWARD = "It's the  cat's 12345 hello\n\n\té 猫 🙂 in    to 123 "
BIASES = {"qkv_bias": True, "attention_output_bias": True, "mlp_bias": True}
LINEAR = RopeScaling(kind="linear", factor=4)


def tiny_checkpoint(folder, family, edit_tokenizer=None, *, chat=False, **changes):
    model = write_tiny_model(folder / "model", family, **changes)
    if edit_tokenizer:
        description = json.loads((model / "tokenizer.json").read_text())
        edit_tokenizer(description)
        (model / "tokenizer.json").write_text(json.dumps(description))
    return random_checkpoint(
        folder / "run", model, {"train.seq_length": 64} if chat else {}, chat=chat
    )


def splitting(patterns, ignores_merges=False):
    def edit(description):
        options = {"type": "Split", "behavior": "Isolated", "invert": False}
        steps = [options | {"pattern": {"Regex": pattern}} for pattern in patterns]
        steps.append(description["pre_tokenizer"] | {"use_regex": False})
        description["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        description["model"]["ignore_merges"] = ignores_merges

    return edit


def assert_llama_cpp_agrees(checkpoint, dtype="float32", tolerance=5e-3):
    path, _ = export(checkpoint, "gguf", dtype=dtype)
    tokenizer = open_tokenizer(checkpoint)
    assert llama_cpp.tokenize(path, AWKWARD) == tokenizer.encode_text(AWKWARD)
    ours = our_logits(load_decoder(checkpoint), tokenizer.encode_text(PROMPT))[-1]
    assert np.abs(llama_cpp.next_logits(path, PROMPT) - ours).max() < tolerance


@needs_llama_cpp
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in FAMILIES),
        ("llama", BIASES | {"rope_scaling": LINEAR, "head_size": 16, "vocabulary": 330}),
        ("gpt2", {"tied": False}),
    ],
)
def test_llama_cpp_gives_our_tokens_and_logits(tmp_path, family, changes):
    assert_llama_cpp_agrees(tiny_checkpoint(tmp_path, family, **changes))


@needs_llama_cpp
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "q8_0"])
def test_llama_cpp_runs_a_model_from_scratch_in_every_type(tmp_path, dtype):
    tolerance = {"float32": 5e-3, "float16": 2e-2}.get(dtype, 0.2)
    assert_llama_cpp_agrees(random_checkpoint(tmp_path / "run"), dtype, tolerance)


@needs_llama_cpp
@pytest.mark.parametrize("rules", PRE_TOKENIZERS, ids=PRE_TOKENIZERS.values())
def test_each_pre_tokenizer_splits_as_llama_cpps_of_that_name(tmp_path, rules):
    checkpoint = tiny_checkpoint(tmp_path, "llama", splitting(*rules))
    path, _ = export(checkpoint, "gguf")
    assert llama_cpp.tokenize(path, AWKWARD) == open_tokenizer(checkpoint).encode_text(AWKWARD)


@needs_llama_cpp
@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_chat_is_tokenised_as_in_training(tmp_path, family):
    checkpoint = tiny_checkpoint(tmp_path, family, chat=True, sliding_window=None)
    path, _ = export(checkpoint, "gguf")
    text = f"<|im_start|>user\n{MESSAGES[0]['content']}<|im_end|>\n<|im_start|>assistant\n"
    assert llama_cpp.tokenize(path, text) == open_tokenizer(checkpoint).encode_chat(MESSAGES)


def test_the_file_has_the_template_the_end_token_and_a_context_within_the_window(tmp_path):
    path, notices = export(tiny_checkpoint(tmp_path, "mistral"), "gguf")
    fields = gguf.GGUFReader(path).fields
    assert fields["tokenizer.chat_template"].contents() == CHAT_TEMPLATE
    assert fields["tokenizer.ggml.eos_token_id"].contents() == 2
    assert fields["llama.context_length"].contents() == 24
    assert "no sliding window" in notices[0]


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("mistral", {"sliding_window": 8}, "sliding_window of 8"),
        ("qwen2", {"head_size": 16}, "head_dim=16"),
        ("qwen3", {"qkv_bias": True, "attention_output_bias": True}, "attention_bias"),
        ("llama", {"edit_tokenizer": splitting(["[a-m]+"])}, r"pre-tokenizer \(\[a-m"),
        ("llama", {"edit_tokenizer": lambda d: d.update(normalizer={"type": "NFKC"})}, "NFKC"),
    ],
)
def test_what_llama_cpp_could_not_reproduce_is_refused_by_name(tmp_path, family, changes, named):
    with pytest.raises(InputError, match=f"llama.cpp could not reproduce.*{named}.*--hf"):
        export(tiny_checkpoint(tmp_path, family, **changes), "gguf")
    assert not list((tmp_path / "run").glob("*.gguf"))
