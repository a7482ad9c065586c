"""Finds the commands and links in the manual, and writes the files that the commands name."""

import gzip
import itertools
import json
import re
import shlex
from pathlib import Path

import numpy as np
from PIL import Image

from gputui.engine.io.compression import zstd
from support import pairs
from support.blobs import blobs
from support.chats import write_chats
from support.runs import prose

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_NAMES_GPUTUI = re.compile(r"(?<!\S)gputui(?!\S)")
_OPTIONAL = re.compile(r"\[(-[^\]]*|[A-Z]+…?)\]")
_CHOICES = re.compile(r"(?<==)\w+(?:\\?\|\w+)+")
_NUMBER = re.compile(r"\b(N|K|SECONDS)\b")


def links(text):
    """The path and the anchor of each link within the repository. Either may be empty."""
    return re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", _FENCE.sub("", text))


def anchors(text):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", _FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(text):
    """The lines that name gputui, for each fenced block of shell."""
    return [
        [
            line.strip()
            for line in body.replace("\\\n", "").splitlines()
            if _NAMES_GPUTUI.search(line)
        ]
        for language, body in _FENCE.findall(text)
        if language in ("", "sh", "bash")
    ]


def mentions(text):
    """The commands in backticks. A setting on its own is given a command that takes it."""
    for span in re.findall(r"`([^`]+)`", _FENCE.sub("", text)):
        span = " ".join(span.split())
        if _NAMES_GPUTUI.search(span):
            yield span
        elif span.startswith("--set "):
            yield f"gputui train {span}"
        elif re.match(r"[a-z]+\.[\w.]+ ?= ?\S", span):
            yield "gputui set RUN " + span.replace(" = ", "=")


def spelled_out(line, *, optional):
    """A line as one would type it, once for each of `key=a|b`, with or without `[its options]`."""
    line = _NUMBER.sub("60", _OPTIONAL.sub(r"\1" if optional else "", line))
    if not (choices := _CHOICES.search(line)):
        return [line]
    before, after = line[: choices.start()], line[choices.end() :]
    lines = [before + choice + after for choice in re.findall(r"\w+", choices[0])]
    return [whole for line in lines for whole in spelled_out(line, optional=optional)]


def calls(line):
    """The arguments of each call of gputui in a line of shell."""
    tokens = shlex.shlex(line, posix=True, punctuation_chars=True)
    tokens.whitespace_split = True
    for _, command in itertools.groupby(tokens, lambda token: set(token) <= set("();<>|&")):
        words = list(itertools.dropwhile(_leads_up_to_a_command, command))
        if words[:1] == ["gputui"]:
            yield [word for word in words[1:] if word not in ("…", "...")]


def _leads_up_to_a_command(word):
    return word in ("$", "if", "!", "time", "srun") or word.startswith("-") or "=" in word


def write_example_files(folder, text):
    """Writes small data files under the names that pages use, and the Python files in `text`."""
    (folder / "sample_data").symlink_to(ROOT / "sample_data")
    (folder / "train.py").write_text("print('loss 2.31')\n")
    for _, body in _FENCE.findall(text):
        if named := re.match(r"# (\w+\.py)\n", body):
            (folder / named[1]).write_text(body)

    (folder / "shards").mkdir()
    corpora = ("my", "a", "b", "corpus", "shards/1", "shards/2")
    for name in (*corpora, "held-out", "test", "other", "news", "code"):
        (folder / f"{name}.txt").write_bytes(prose(6000 if name in corpora else 600))
    (folder / "web").mkdir()
    record = json.dumps({"content": prose().decode()})
    (folder / "web/1.jsonl.zst").write_bytes(zstd.compress(record.encode()))
    (folder / "more.txt.gz").write_bytes(gzip.compress(prose(600)))

    write_chats(folder / "chat.jsonl")
    (folder / "book.txt").write_bytes(prose())
    for name in ("train.bin", "val.bin"):
        np.random.default_rng(0).integers(50257, size=3000, dtype=np.uint16).tofile(folder / name)

    sentences = pairs.sources(120)
    (folder / "lines.txt").write_text("\n".join(sentences))
    parts = ("train", "pairs", sentences[10:]), ("test", "held-out", sentences[:10])
    for aligned, table, sources in parts:
        targets = list(map(pairs.translated, sources))
        (folder / f"{aligned}.es").write_text("\n".join(sources))
        (folder / f"{aligned}.en").write_text("\n".join(targets))
        rows = map("\t".join, zip(sources, targets, strict=True))
        (folder / f"{table}.tsv").write_text("\n".join(rows))

    points, _ = blobs(20, 10, 3)
    for name in ("points.csv", "new-points.csv"):
        np.savetxt(folder / name, points, delimiter=",", header="width,height,depth")
    images = np.random.default_rng(0).random((100, 8, 8))
    for name in ("digits.npz", "test.npz"):
        np.savez(folder / name, features=images, labels=np.arange(100) % 10)
    np.save(folder / "test.npy", images)
    for index, image in enumerate(images[:40]):
        for place in (folder / "pets" / ("cat", "dog")[index % 2], folder / "photos"):
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(255 * image)).save(place / f"{index}.png")
    customers = "".join(f"{18 + n % 50},{'abc'[n % 3]},{n % 2}\n" for n in range(100))
    for name in ("churn.csv", "new.csv"):
        (folder / name).write_text("age,plan,label\n" + customers)
