"""Reads a tokenizer from a model's folder, a Hub name or a tokenizer.json into the cache."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gputui.engine import text
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.tasks.tokens import hub
from gputui.engine.tasks.tokens.tokenizer import StoredTokenizer, Vocabulary

_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.*")
_USUAL_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|im_end|>", "[EOS]")
_MAX_FILE_BYTES = 2**28
_MAX_TEMPLATE_BYTES = 2**17


def read_named(name: str, on_progress: OnProgress) -> StoredTokenizer:
    """Read the tokenizer that `tokenizer.name` names."""
    path = text_to_path(name)
    if not path.is_file():
        path = hub.fetch(name, _FILES, "tokenizer.name", on_progress)[0] / "tokenizer.json"
    return read(path, name)


def read(path: Path, name: str, stop_tokens: Sequence[int] = ()) -> StoredTokenizer:
    """Read a tokenizer.json, and the settings and the template that lie beside it."""
    if not path.is_file():
        raise InputError(
            f"{name} has no tokenizer.json, which is the only form of tokenizer that gputui "
            "reads: transformers writes one with AutoTokenizer's save_pretrained"
        )
    settings: dict[str, Any] = {}
    template = None
    if path.name == "tokenizer.json":  # the files beside one of another name may be another's
        for file in ("special_tokens_map.json", "chat_template.json", "tokenizer_config.json"):
            settings |= {
                k: v for k, v in hub.read_json(path.with_name(file), name).items() if v is not None
            }
        template = _default_template(settings.pop("chat_template", None))
        if (file_of_template := path.with_name("chat_template.jinja")).is_file():
            template = _read_text(file_of_template, _MAX_TEMPLATE_BYTES)
    stored = store(_read_text(path, _MAX_FILE_BYTES), name, settings, stop_tokens)
    return replace(stored, template=template)


def store(
    definition: str, name: str, settings: dict[str, Any], stop_tokens: Sequence[int] = ()
) -> StoredTokenizer:
    """Check a tokenizer's definition, find its special tokens, and put it into the cache."""
    vocabulary, notices = Vocabulary(definition, name), []
    special = {}
    for key, value in settings.items():
        token = value.get("content") if isinstance(value, dict) else value
        if key.endswith("_token") and isinstance(token, str) and token in vocabulary.ids:
            special[key] = token
    if "eos_token" not in special:
        declared = [vocabulary.added[n] for n in stop_tokens if n in vocabulary.added]
        found = declared or [token for token in _USUAL_END_TOKENS if token in vocabulary.ids]
        if not found:
            raise InputError(
                f"the tokenizer of {name} has no end token: "
                "name one as eos_token in a tokenizer_config.json beside its tokenizer.json"
            )
        special["eos_token"] = found[0]
        if not declared:
            notices.append(f"the tokenizer names no end token, so {found[0]} is taken for it")
    if "bos_token" not in special and vocabulary.start:
        special["bos_token"] = vocabulary.decode(vocabulary.start[:1])
    return StoredTokenizer(
        name=name,
        definition=cache.store("the tokenizer", [definition.encode()]),
        settings=cache.store("the tokenizer", [json.dumps(settings).encode()]),
        size=vocabulary.size,
        special=special,
        model_stop_tokens=tuple(stop_tokens),
        notices=tuple(notices),
    )


def with_template(stored: StoredTokenizer, file: str) -> StoredTokenizer:
    """Replace the chat template with the one that `tokenizer.template` names."""
    template = _read_text(text_to_path(file), _MAX_TEMPLATE_BYTES)
    if "messages" not in template:
        raise InputError(f"tokenizer.template: {file} is no chat template: it never uses messages")
    return replace(stored, template=template, template_file=file)


def _default_template(value: Any) -> str | None:
    """A tokenizer's config has one template, or a list of them by name."""
    if isinstance(value, list):
        named = {each.get("name"): each.get("template") for each in value if isinstance(each, dict)}
        value = named.get("default")
    return value if isinstance(value, str) and value else None


def _read_text(path: Path, limit: int) -> str:
    with wrap_os_errors("cannot read the tokenizer"), path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {text.format_bytes(limit)}")
    return text.decode_large(content)
