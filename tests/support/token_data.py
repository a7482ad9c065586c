"""Prepares small data sets for token models, and reads their examples back."""

import json
from pathlib import Path

from gputui.engine.config import keys
from gputui.engine.io import cache
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data.record import TokenData, TokenRun
from support.tiny_models import write_tiny_model


def chat(*contents, system=None):
    """Return a record whose messages take turns, starting with the user's."""
    roles = ["user", "assistant"] * len(contents)
    turns = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


def write_records(path: Path, records) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def prepare(file: Path, settings=(), family="llama", **model) -> TokenRun:
    """Prepare a run on one file, with a tiny base beside it unless `settings` name a tokenizer."""
    values = {"data.train": (str(file),), "data.format": "auto", **dict(settings)}
    if not {"tokenizer.name", "model.base"} & values.keys():
        values["model.base"] = str(write_tiny_model(file.parent / ".base", family, **model))
    shape = {"train.seq_length": 96, "train.batch_size": 2, "valid.fraction": 0.0}
    return TokenRun(keys.build(TokenConfig, shape | values), TokenData.prepare(values))


def examples(run: TokenRun) -> list[tuple[list[int], list[int]]]:
    """Return the ids and the loss mask of each entry of the training data."""
    tokens = run.data.train.open(cache.folder())
    read = (tokens.read(e["start"], e["start"] + e["length"]) for e in tokens.index)
    return [(ids.tolist(), mask.astype(int).tolist()) for ids, mask in read]


def marked(run: TokenRun) -> list[str]:
    """Return each example's text, with «» around what is trained on."""
    tokenizer, texts = run.data.tokenizer.open(cache.folder()), []
    for ids, mask in examples(run):
        decode = tokenizer.decode_stream()
        pieces = (f"«{decode(n)}»" if on else decode(n) for n, on in zip(ids, mask, strict=True))
        texts.append("".join(pieces).replace("»«", ""))
    return texts
