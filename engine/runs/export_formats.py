"""Chooses an export's format from its file's name, and refuses a name that it cannot make true."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gputui.engine.errors import InputError

TEXT_FORMATS = (".csv", ".tsv", ".json", ".jsonl")
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
"""Any of these may follow one of the `TEXT_FORMATS`."""

# The formats of each kind of export. The first is written where a name says none.
TABLE_FORMATS = (*TEXT_FORMATS, ".parquet")
MATRIX_FORMATS = (*TABLE_FORMATS, ".npy")
METRICS_FORMATS = (*TABLE_FORMATS, ".txt")
"""A .txt file holds CSV, which is text, and which programs have long asked for by that name."""
WEIGHTS_FORMATS = (".npz", ".safetensors")
FEATURES_FORMATS = (".npy",)
GGUF_FORMATS = (".gguf",)
REPORT_FORMATS = (".csv", ".md", ".svg", ".png")

_SYNONYMS = {".ndjson": ".jsonl", ".pq": ".parquet", ".zstd": ".zst"}
_NEUTRAL_ENDINGS = re.compile(r"(\.(tmp|temp|part|new|old|bak|out|dat|log))+\Z")
_MKTEMP_NAME = re.compile(r"tmp\.[a-z0-9]{10}")
_FORMAT_ENDING = re.compile(r"\.\d?[a-z][a-z0-9]*\Z")  # not the end of `lr0.001` or `lr2.5e-4`
# Dots are usual in the names of folders, as in `model.v2`, so only these are taken to mean a file.
_MODEL_FILE_ENDINGS = (
    *WEIGHTS_FORMATS,
    *MATRIX_FORMATS,
    *COMPRESSIONS,
    *(".keras", ".h5", ".hdf5", ".pb", ".tflite", ".onnx", ".gguf", ".ggml", ".mlmodel"),
    *(".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib", ".zip", ".tar", ".tgz", ".7z"),
)


class FileFormat(NamedTuple):
    """What a file is written as."""

    suffix: str
    compression: str = ""
    """One of the `COMPRESSIONS`, or empty."""
    is_default: bool = False
    """Whether the name said no format, as `/dev/stdout` and `weights` do not."""


def choose_format(target: Path, formats: Sequence[str]) -> FileFormat:
    """Return the format that the target's name says. Raises InputError if it is none of these."""
    name = _NEUTRAL_ENDINGS.sub("", target.name.lower())
    stem, suffix = _split_ending(name)
    if not suffix or _MKTEMP_NAME.fullmatch(name):
        return FileFormat(formats[0], is_default=True)
    if suffix in formats:
        return FileFormat(suffix)
    compressible = [known for known in formats if known in TEXT_FORMATS]
    if suffix in COMPRESSIONS and compressible:
        inner = _split_ending(stem)[1]
        if inner in compressible or not inner:
            return FileFormat(inner or compressible[0], suffix, is_default=not inner)
        suffix = inner + suffix
    advice = f"end its name in {_either(formats)}"
    if compressible:
        advice += f". {_either(COMPRESSIONS)} may follow {_either(compressible)}"
    raise InputError(f"cannot write {target} as {suffix}: {advice}")


def check_folder_name(target: Path) -> None:
    """Raise InputError if the name for a model's folder says that it is a file."""
    if (suffix := target.suffix.lower()) in _MODEL_FILE_ENDINGS:
        raise InputError(
            f"cannot write {target} as {suffix}: a model is exported as a folder, so leave that "
            f"ending out. The weights alone can be exported as {_either(WEIGHTS_FORMATS)}"
        )


def _split_ending(name: str) -> tuple[str, str]:
    """Split a lower-case name before the ending that names a format, which may be empty."""
    if not (ending := _FORMAT_ENDING.search(name, 1)):
        return name, ""
    return name[: ending.start()], _SYNONYMS.get(ending[0], ending[0])


def _either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
