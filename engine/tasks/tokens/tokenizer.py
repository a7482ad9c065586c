"""A run's tokenizer: its record, and the opened form that encodes text and chats."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.cache import StoredFile
from gputui.engine.tasks.tokens.chat import DEFAULT_TEMPLATE, Chat, ChatError, ChatTemplate
from gputui.engine.tasks.tokens.chat_turns import Message
from gputui.engine.text import excerpt

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_BYTE_LEVEL = re.compile(r'"type":\s*"ByteLevel"|"byte_level":\s*true')
_SURROGATE = re.compile("[\ud800-\udfff]")
_PROBE = "probe0answer"


class StoredTokenizer(Struct, frozen=True, kw_only=True):
    """A run's record of its tokenizer, whose files it keeps."""

    name: str
    """`bpe`, or the base, Hub name or path that it came from."""
    definition: StoredFile
    """tokenizer.json, as it came."""
    settings: StoredFile
    """tokenizer_config.json, without the template."""
    size: int
    special: dict[str, str]
    """The tokens that have a role, by names such as `eos_token`."""
    model_stop_tokens: tuple[int, ...] = ()
    """The ids at which the base's own config stops an answer."""
    template: str | None = None
    template_file: str = ""
    """The value of `tokenizer.template`, if the template came from there."""
    notices: tuple[str, ...] = ()

    @property
    def stored(self) -> list[StoredFile]:
        return [self.definition, self.settings]

    def open(self, data_folder: Path) -> "Tokenizer":
        definition, settings = (cache.locate(file, data_folder) for file in self.stored)
        return Tokenizer(self, definition.read_bytes().decode(), settings.read_bytes())


class Vocabulary:
    """The tokens of a tokenizer.json, and the way between them and text."""

    def __init__(self, definition: str, name: str) -> None:
        import tokenizers

        try:
            editable = tokenizers.Tokenizer.from_str(definition)
            editable.padding = editable.truncation = None
            self._compiled = editable.compile()
        except ValueError as error:
            raise InputError(
                f"cannot read the tokenizer of {name}: {excerpt(str(error), 200)}"
            ) from None
        self.definition = definition
        self.ids: dict[str, int] = self._compiled.get_vocab()
        self.size = max(self.ids.values(), default=-1) + 1
        added = self._compiled.added_tokens
        self.added = {number: token.content for number, token in added.items()}
        self.special_ids = [number for number, token in added.items() if token.special]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each text, with no token added before or after it."""
        try:
            encodings = self._compiled.encode_batch(texts, add_special_tokens=False)
        except (UnicodeError, TypeError):  # JSON and arguments can hold half of a surrogate pair
            texts = [_SURROGATE.sub("?", text) for text in texts]
            encodings = self._compiled.encode_batch(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    @cached_property
    def start(self) -> list[int]:
        """The tokens that the tokenizer puts before a document: its start token, or none."""
        ids: list[int] = self._compiled.encode("a").ids
        bare = self.encode_all(["a"])[0]
        return ids[: ids.index(bare[0])] if bare else []

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text, special tokens included. A model may have spare ids, which have none."""
        known = [int(number) for number in ids if number < self.size]
        return self._compiled.decode(known, skip_special_tokens=False)

    def decode_stream(self, after: Sequence[int] = ()) -> Callable[[int], str]:
        """Return a function from each next id to its text, which is "" within a character.

        `after` has the ids of the text that is continued, which decide on a leading space.
        """
        stream = self._compiled.decode_stream(list(after) or None)
        return lambda number: (stream.step(int(number)) or "") if number < self.size else ""

    def token_names(self) -> list[str]:
        """Return each id's token, as the vocabulary spells it."""
        names = {number: name for name, number in self.ids.items()}
        return [names.get(number, f"<unused {number}>") for number in range(self.size)]

    @cached_property
    def spelled_bytes(self) -> NDArray[np.int64]:
        """The bytes of UTF-8 that each id stands for in a text."""
        names = self.token_names()
        if _BYTE_LEVEL.search(self.definition):
            sizes = np.array([len(name) for name in names])
        else:
            plain = (" " if _BYTE_TOKEN.fullmatch(name) else name for name in names)
            sizes = np.array([len(name.replace("▁", " ").encode()) for name in plain])
        sizes[list(self.added)] = [len(token.encode()) for token in self.added.values()]
        return sizes


class Tokenizer(Vocabulary):
    """Adds the special tokens and the chat template to a vocabulary."""

    def __init__(self, record: StoredTokenizer, definition: str, settings: bytes) -> None:
        super().__init__(definition, record.name)
        self.record, self._settings = record, settings
        self.template = record.template
        self.eos = self.ids[record.special["eos_token"]]
        self.bos = self.ids.get(record.special.get("bos_token", ""))

    @property
    def template_or_default(self) -> str:
        return self.template or self.decode(self.start) + DEFAULT_TEMPLATE

    @cached_property
    def scored_bytes(self) -> NDArray[np.int64]:
        """The bytes that each id counts for in bits a byte.

        A special token counts for one, like the newline that ends a byte model's document.
        """
        sizes = self.spelled_bytes.copy()
        sizes[[*self.special_ids, self.eos]] = 1
        return sizes

    @cached_property
    def stop_tokens(self) -> tuple[int, ...]:
        """The ids that end an answer."""
        turn_end = [self.ids[self.turn_end]] if self.template and self.turn_end in self.ids else []
        added = [number for number in turn_end if number in self.added]
        return tuple(dict.fromkeys([self.eos, *self.record.model_stop_tokens, *added]))

    @cached_property
    def turn_end(self) -> str:
        """The first special token that the template writes after an answer, or else all of that."""
        messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _PROBE}]
        template = ChatTemplate(self.template_or_default, self.record.special, [])
        try:
            ending = template.render([Chat(messages)])[0].text.partition(_PROBE)[2]
        except ChatError:  # it may need a system message, and a real chat will show any fault
            return ""
        tokens = (self.added[n] for n in self.encode_all([ending])[0] if n in self.added)
        return next(tokens, ending)

    @cached_property
    def chat(self) -> ChatTemplate:
        ends = [self.turn_end, *(self.decode([number]) for number in self.stop_tokens)]
        return ChatTemplate(self.template_or_default, self.record.special, [*filter(None, ends)])

    def encode_text(self, text: str) -> list[int]:
        """Return a prompt to continue. A model needs a token to go on from, so it is not empty."""
        ids = self.start + self.encode_all([text])[0]
        return ids or [self.eos if self.bos is None else self.bos]

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """Return the prompt for the assistant's next turn."""
        return self.encode_all([self.chat.render([Chat(messages, trained_from=None)])[0].text])[0]

    def write(self, folder: Path) -> None:
        """Write the files that transformers loads a tokenizer from."""
        settings = {"tokenizer_class": "PreTrainedTokenizerFast"} | json.loads(self._settings)
        settings |= self.record.special
        (folder / "tokenizer.json").write_bytes(self.definition.encode())
        (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
        if self.template:
            (folder / "chat_template.jinja").write_bytes(self.template.encode())
