"""`Base`: a run's record of the pretrained model that it fine-tunes."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from numpy.typing import NDArray

from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.tasks.tokens import hf_config, hub, weight_files
from gputui.engine.tasks.tokens.architecture import Architecture
from gputui.engine.tasks.tokens.weight_files import INDEX_FILE, SINGLE_FILE
from gputui.engine.text import printable

_KEY = "model.base"
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
_CHUNK_BYTES = 2**23


class Base(Struct, frozen=True, kw_only=True):
    """A pretrained model, pinned by its revision and by the digests of its weights."""

    name: str
    """The Hub's name without a revision, or the folder."""
    revision: str
    """The commit on the Hub. A folder has none."""
    architecture: Architecture
    weights: tuple[StoredFile, ...]
    """The safetensors files, unchanged."""
    dtype: str
    """The type that the embedding is stored in: float32, float16 or bfloat16."""
    stop_tokens: tuple[int, ...] = ()
    generation: str = "{}"
    """The model's generation_config.json, which an export passes on."""
    notices: tuple[str, ...] = ()

    @property
    def stored(self) -> list[StoredFile]:
        return list(self.weights)


def prepare(name: str, on_progress: OnProgress | None = None) -> tuple[Base, Path]:
    """Fetch and check a model, and store its weights. Also return the folder of its tokenizer."""
    folder, revision = hub.fetch(name, ["config.json", "adapter_config.json"], _KEY, on_progress)
    pinned = hub.pinned(name, revision)
    try:
        with wrap_os_errors("cannot read it"):
            config = _read_config(folder)
            architecture, notices = hf_config.to_architecture(config)
            paths = _fetch_weights(pinned, on_progress)
            tensors = weight_files.find_tensors(paths, architecture)
            weight_files.check_tensors(tensors, architecture)
            generation = hub.read_json(folder / "generation_config.json", "its defaults")
            weights = _store(paths, is_download=bool(revision), on_progress=on_progress)
    except InputError as error:
        raise InputError(f"{_KEY} {printable(name)}: {error}") from None
    base = Base(
        name=name.partition("@")[0] if revision else name,
        revision=revision,
        architecture=architecture,
        weights=weights,
        dtype=tensors[architecture.embedding_name].dtype,
        stop_tokens=_stop_tokens([config, generation], architecture.vocabulary),
        generation=json.dumps(generation),
        notices=notices,
    )
    return base, folder


def read_weights(base: Base, data_folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each weight in its stored type, in the order and by the names of `weight_shapes`."""
    paths = [cache.locate(stored, data_folder) for stored in base.weights]
    tensors = weight_files.find_tensors(paths, base.architecture)
    for name in base.architecture.weight_shapes():
        yield name, tensors[name].read()


def fetch_again(base: Base) -> None:
    """Put a base into this host's cache, unless it is there. Raises InputError if it differs."""
    if not cache.renew(base.weights):
        fetched, _ = prepare(hub.pinned(base.name, base.revision))
        if [file.digest for file in fetched.weights] != [file.digest for file in base.weights]:
            raise InputError(f"{printable(base.name)} has other weights here than the run's base")


def _read_config(folder: Path) -> dict[str, Any]:
    if (folder / "config.json").is_file():
        return hub.read_json(folder / "config.json", "its config")
    if (folder / "adapter_config.json").is_file():
        raise InputError(
            "it is a PEFT adapter, not a whole model. Name the model that it adapts, or a folder "
            "in which the two are merged, as `gputui export --hf` writes"
        )
    raise InputError("it has no config.json, so it is not a model in transformers' format")


def _fetch_weights(name: str, on_progress: OnProgress | None) -> list[Path]:
    """Fetch the files that remain. Only named ones are, as many models hold several formats."""
    wanted = [SINGLE_FILE, INDEX_FILE, "generation_config.json", *_TOKENIZER_FILES]
    folder, _ = hub.fetch(name, wanted, "its files", on_progress)
    if (folder / SINGLE_FILE).is_file():
        return [folder / SINGLE_FILE]
    if not (folder / INDEX_FILE).is_file():
        raise InputError(
            f"it has no {SINGLE_FILE}. Pickled weights, such as pytorch_model.bin, are not read, "
            "because they can run code. Convert them with transformers' `save_pretrained`"
        )
    shards = weight_files.shard_names(hub.read_json(folder / INDEX_FILE, "its index"))
    hub.fetch(name, shards, "its weights", on_progress)
    if missing := [shard for shard in shards if not (folder / shard).is_file()]:
        raise InputError(f"{missing[0]} is missing, though {INDEX_FILE} names it")
    return [folder / shard for shard in shards]


def _stop_tokens(configs: Sequence[dict[str, Any]], vocabulary: int) -> tuple[int, ...]:
    ends = [config.get("eos_token_id") for config in configs]
    ids = [token for end in ends for token in (end if isinstance(end, list) else [end])]
    return tuple(dict.fromkeys(i for i in ids if isinstance(i, int) and 0 <= i < vocabulary))


def _store(
    paths: Sequence[Path], *, is_download: bool, on_progress: OnProgress | None
) -> tuple[StoredFile, ...]:
    done, total = 0, sum(path.stat().st_size for path in paths)

    def read(path: Path) -> Iterator[bytes]:
        nonlocal done
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                done += len(chunk)
                if on_progress:
                    on_progress(done, total)
                yield chunk

    return tuple(
        (is_download and _link_download(path.resolve(), read(path))) or _copy(path, read(path))
        for path in paths
    )


def _link_download(blob: Path, chunks: Iterator[bytes]) -> StoredFile | None:
    """Share a file with the Hub's cache, which names it by its SHA-256 and never rewrites it."""
    if len(blob.name) != 64:
        return None
    stored = StoredFile(blob.name[:32], blob.stat().st_size)
    if not cache.renew([stored]):
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        if digest.hexdigest() != blob.name:
            raise InputError(f"the download is damaged. Delete {blob}, and start again")
        cache.link_in(stored, blob)
    return stored


def _copy(path: Path, chunks: Iterator[bytes]) -> StoredFile:
    """Copy a user's file, because saving a model there again may overwrite it in place."""
    stamp = cache.stamp([path], "base weights")
    if not (stored := cache.recall(stamp, StoredFile)):
        stored = cache.store("the base's weights", chunks)
        cache.remember(stamp, stored, stored)
    return stored
