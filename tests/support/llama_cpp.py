"""Runs llama.cpp's programs, which `make llama` installs, as the oracle for GGUF files."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.waiting import DEADLINE

_INSTALLED = Path(__file__).parents[2] / ".llama-cpp" / "bin"
_PATH = os.pathsep.join([os.environ.get("LLAMA_CPP_BIN", str(_INSTALLED)), *os.get_exec_path()])
# By default it keeps keys and values in half precision.
_EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")

needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-debug", path=_PATH), reason="run `make llama`, or set LLAMA_CPP_BIN"
)


def _run(program, model, prompt, *options):
    command = [
        shutil.which(program, path=_PATH),
        "-m",
        model,
        "--no-escape",
        "-p",
        prompt,
        *options,
    ]
    done = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, timeout=DEADLINE
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def _model_options():
    return (*_EXACT, "--threads", 1, "--ctx-size", 256, "--no-warmup", "--fit", "off")


def tokenize(model, text):
    return json.loads(_run("llama-tokenize", model, text, "--ids", "--log-disable"))


def next_logits(model, text):
    """Returns the logits of the token that follows a text without special tokens."""
    folder = model.with_suffix(".logits")
    saving = ("--save-logits", "--logits-output-dir", folder, "--tensor-filter", "nothing")
    _run("llama-debug", model, text, *_model_options(), *saving)
    return np.fromfile(folder / f"llamacpp-{model.stem}.bin", np.float32)


def greedy_text(model, prompt, tokens):
    greedy = ("-n", tokens, "--temp", 0, "-no-cnv", "--no-display-prompt")
    return _run("llama-completion", model, prompt, *_model_options(), *greedy)
