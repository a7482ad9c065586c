"""Checkpoints of token models with random trained weights, and the oracle for their exports."""

import json
import subprocess
from pathlib import Path

import numpy as np

from gputui.engine.config import keys
from gputui.engine.jobs import WEIGHTS
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.tasks.tokens import base, sizing
from gputui.engine.tasks.tokens.data.record import TokenData
from gputui.engine.tasks.tokens.decoder import Decoder
from gputui.engine.tasks.tokens.export import formats
from support.runs import prose
from support.scripts import FRAMEWORKS_PYTHON
from support.tiny_models import random_weights
from support.waiting import DEADLINE

MESSAGES = [{"role": "user", "content": "say hello to the cat, 123 times"}]
SCRATCH = {"tokenizer.name": "bpe", "tokenizer.size": 300, "model.width": 32, "model.layers": 2}


def write_chats(path):
    chats = [
        [{"role": "user", "content": f"say {n}"}, {"role": "assistant", "content": f"it is {n}"}]
        for n in range(200)
    ]
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    return path


def random_checkpoint(folder, model=None, settings=None, *, chat=False):
    """Makes a checkpoint on the base in the folder `model`, or else one from scratch."""
    folder.mkdir(exist_ok=True)
    if chat:
        examples = write_chats(folder / "chats.jsonl")
    else:
        (examples := folder / "text.txt").write_bytes(prose())
    lora = {} if "lora.rank" in (settings or {}) else {"lora.rank": 4, "lora.alpha": 2}
    chosen = {"model.base": model} | lora if model else SCRATCH
    values = keys.check(
        {"data.train": examples, "train.seq_length": 24} | chosen | (settings or {})
    )
    data = TokenData.prepare(values, None, None)
    config = sizing.size_config(values, data, None)
    architecture = data.architecture(config)
    shapes = architecture.adapter_shapes(config.lora.rank, config.lora.targets)
    trained = random_weights(shapes or architecture.weight_shapes(), seed=1)
    arrays = {WEIGHTS + name: weight for name, weight in trained.items()}
    return LoadedCheckpoint(RunFolder(folder), RunSpec(config, data), arrays, (), None)


def export(checkpoint, what, name=None, dtype="float32"):
    """Returns the export's path, and its notices."""
    target = checkpoint.folder.path / (name or f"model.{what}")
    formats.check(checkpoint.spec, what, target, dtype)
    return target, formats.write(checkpoint, what, target, dtype, lambda *_: None)


def open_tokenizer(checkpoint):
    return checkpoint.spec.data.tokenizer.open(checkpoint.folder.data)


def load_decoder(checkpoint):
    config, data = checkpoint.spec.config, checkpoint.spec.data
    pretrained = data.base and base.read_weights(data.base, checkpoint.folder.data)
    decoder = Decoder(data.architecture(config), config, pretrained)
    for weight in decoder.trainable_weights:
        weight.assign(checkpoint.arrays[WEIGHTS + weight.name])
    return decoder


def our_logits(decoder, ids):
    features = decoder.features(np.array([ids]), np.arange(len(ids))[None])
    return np.asarray(features)[0] @ decoder.output_table.numpy().T


def our_case(checkpoint):
    """Returns the ids of MESSAGES, and the decoder's loss on them."""
    tokenizer = open_tokenizer(checkpoint)
    if tokenizer.template:
        ids = tokenizer.encode_chat(MESSAGES)
    else:
        ids = tokenizer.encode_text(MESSAGES[0]["content"])
    logits = our_logits(load_decoder(checkpoint), ids)[:-1].astype(np.float64)
    return ids, np.mean(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(logits)), ids[1:]])


def assert_oracle_agrees(exports):
    """Loads each (checkpoint, folder) with transformers or PEFT, all in one process."""
    ours = [our_case(checkpoint) for checkpoint, _ in exports]
    cases = [
        {"folder": str(folder), "messages": MESSAGES, "ids": ids}
        for (_, folder), (ids, _) in zip(exports, ours, strict=True)
    ]
    command = [FRAMEWORKS_PYTHON, "-P", Path(__file__).with_name("export_oracle.py")]
    done = subprocess.run(
        command, input=json.dumps(cases), capture_output=True, text=True, timeout=3 * DEADLINE
    )
    assert done.returncode == 0, done.stderr
    for case, (ids, loss), theirs in zip(cases, ours, json.loads(done.stdout), strict=True):
        assert abs(theirs["loss"] - loss) < 1e-3, case["folder"]
        assert theirs["ids"] in (ids, ids[1:]), case["folder"]  # a document's start token is ours
