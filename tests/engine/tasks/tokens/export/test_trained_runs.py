"""Real models that the command trains and exports, against transformers, PEFT and llama.cpp."""

import json

import pytest

from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.tasks.tokens.generation import Generator
from support import llama_cpp
from support.command import gputui
from support.runs import flags, prose
from support.scripts import needs_frameworks
from support.token_exports import (
    SCRATCH,
    assert_oracle_agrees,
    load_decoder,
    open_tokenizer,
    write_chats,
)

pytestmark = [pytest.mark.soak, needs_frameworks, pytest.mark.usefixtures("home", "device_names")]
SHORT = {"train.steps": 4, "train.seq_length": 64, "train.batch_size": 2, "sample.prompts": 0}
PROMPT = "The capital of France is"


@pytest.mark.parametrize(
    ("examples", "settings"),
    [
        ("chats.jsonl", {"model.base": "HuggingFaceTB/SmolLM2-135M-Instruct"}),
        ("text.txt", {"model.base": "distilbert/distilgpt2"}),
        ("text.txt", SCRATCH | {"train.steps": 60}),
    ],
    ids=["smollm2", "distilgpt2", "scratch"],
)
def test_other_tools_compute_what_was_trained(tmp_path, monkeypatch, examples, settings):
    monkeypatch.chdir(tmp_path)
    write_chats(tmp_path / "chats.jsonl")
    (tmp_path / "text.txt").write_bytes(prose())
    start = ("--name", "tuned", "--cpu", "--headless", *flags(SHORT | settings))
    gputui("train", examples, *start, timeout=600)
    assert "--hf" in gputui("export", "tuned", "--model", "keras", expect=2).stderr
    folders = ["hf", "adapter"] if "model.base" in settings else ["hf"]
    targets = [word for what in folders for word in (f"--{what}", what)]
    gputui("export", "tuned", "--from", "latest", *targets, "--gguf", "tuned.gguf")

    run = RunFolder.find("tuned")
    saved, snapshot = run.checkpoints.load("latest", print)
    assert saved.step
    checkpoint = LoadedCheckpoint(run, saved.manifest.spec, snapshot.arrays, (), None)
    assert_oracle_agrees([(checkpoint, tmp_path / what) for what in folders])
    if base := checkpoint.spec.data.base:
        adapter = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
        assert adapter["base_model_name_or_path"] == settings["model.base"]
        assert adapter["revision"] == base.revision and len(base.revision) == 40

    if llama_cpp.needs_llama_cpp.args[0]:
        pytest.skip(llama_cpp.needs_llama_cpp.kwargs["reason"])
    tokenizer, path = open_tokenizer(checkpoint), tmp_path / "tuned.gguf"
    text = "It's the  cat's 12345 words,\n\n\té 猫 🙂"
    assert llama_cpp.tokenize(path, text) == tokenizer.encode_text(text)
    ours = Generator(load_decoder(checkpoint)).stream(
        tokenizer.encode_text(PROMPT), 16, temperature=0, seed=0, stop_tokens=tokenizer.stop_tokens
    )
    theirs = llama_cpp.greedy_text(path, PROMPT, 16).replace("[end of text]", "")
    assert theirs.strip() == tokenizer.decode(list(ours)).strip() != ""
