"""Tokenises a data set into the cache, or checks .bin files that are tokens already."""

import json
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gputui.engine.errors import InputError
from gputui.engine.io import cache, sources
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.io.source_file import Source
from gputui.engine.tasks.tokens.chat import Chat, ChatError
from gputui.engine.tasks.tokens.data.encoding import Encoded, Encoder
from gputui.engine.tasks.tokens.data.examples import Completion, Passage
from gputui.engine.tasks.tokens.data.reader import Located, SetReader
from gputui.engine.tasks.tokens.data.token_set import ENTRY, QUANTILES, UNTRAINED, TokenSet, map_ids
from gputui.engine.tasks.tokens.tokenizer import Tokenizer
from gputui.engine.text import listing, pluralize, printable

_FORMAT = "tokens 4"
"""Part of the cache's key. Change it when the same files would give other tokens."""
_BATCH_EXAMPLES = 1000
_BATCH_CHARACTERS = 2**21
_CHUNK = 2**24


def is_pretokenised(reader: SetReader) -> bool:
    """Tell whether a set is .bin files. Beside text in a folder, those are left out as binary."""
    are_ids = [Source(path, path).suffix == ".bin" for path in reader.found]
    if not all(are_ids) and (named := [p for p in reader.paths if p.suffix.lower() == ".bin"]):
        raise InputError(f"{named[0]} holds token ids, which cannot be mixed with text in one set")
    return all(are_ids)


def prepare_set(reader: SetReader, tokenizer: Tokenizer) -> TokenSet:
    """Tokenise a set's files, or find them in the cache."""
    if is_pretokenised(reader):
        return _check_ids(reader.found, tokenizer, reader.on_progress)
    record = tokenizer.record
    chat = (tokenizer.template_or_default, record.special, record.model_stop_tokens)
    stamp = reader.stamp(_FORMAT, record.definition.digest, *chat)
    if stamp and (cached := cache.recall(stamp, TokenSet)):
        return cached
    with cache.draft("the tokens") as draft, cache.draft("the tokens") as index:
        prepared = _SetWriter(reader, tokenizer, draft, index).write()
    if stamp:
        cache.remember(stamp, prepared, prepared.files[0])
    return prepared


class _SetWriter:
    def __init__(
        self, reader: SetReader, tokenizer: Tokenizer, draft: cache.Draft, index: cache.Draft
    ) -> None:
        self._reader, self._encoder = reader, Encoder(tokenizer)
        self._draft, self._index = draft, index
        self._kinds: Counter[type] = Counter()
        self._units: dict[int, str] = {}
        self._trained = self._empty = 0
        self._first_empty = ""
        self._prefix: Sequence[int] | None = None
        """The tokens with which every example so far starts, short of any that has a target."""

    def write(self) -> TokenSet:
        for batch in self._batches(self._reader.examples()):
            try:
                self._add(batch, self._encoder.encode([each.example for each in batch]))
            except ChatError as error:
                raise InputError(f"{self._where(batch[error.index])}: {error}") from None
            self._reader.report()
        tokens, notices = self._draft.size // 4, self._notices()
        if not tokens:
            cause = f"has no text: {'; '.join(notices)}" if notices else "is empty"
            raise InputError(f"{listing([str(path) for path in self._reader.paths], 3)} {cause}")
        index = np.memmap(self._index.flushed(), np.uint8, "r")
        for start in range(0, len(index), _CHUNK):
            self._draft.write(index[start : start + _CHUNK].tobytes())
        names = sources.short_names([file.path for file, _ in self._reader.files])
        units = [self._units.get(number, "line") for number in range(len(names))]
        self._draft.write(json.dumps(list(zip(names, units, strict=True))).encode())
        lengths = np.quantile(index.view(ENTRY)["length"], QUANTILES, method="higher")
        stored = StoredFile(self._draft.keep(), self._draft.size, piped=self._reader.is_piped)
        return TokenSet(
            files=(replace(stored, notices=tuple(notices)),),
            tokens=tokens,
            trained_tokens=self._trained,
            examples=self._kinds.total(),
            is_continuous=set(self._kinds) == {Passage},
            chats=self._kinds[Chat],
            completions=self._kinds[Completion],
            fields=tuple(self._reader.fields),
            lengths=tuple(lengths.tolist()),
            shared_prefix=len(self._prefix or ()),
        )

    def _batches(self, examples: Iterable[Located]) -> Iterator[list[Located]]:
        batch, size = [], 0
        for located in examples:
            example = located.example
            if not example or (isinstance(example, Chat) and not example.messages):
                self._empty += 1
                self._first_empty = self._first_empty or self._where(located, short=True)
                continue
            batch.append(located)
            if isinstance(example, Chat):
                size += sum(len(message["content"]) for message in example.messages)
            else:
                parts = [example] if isinstance(example, str) else example
                size += sum(len(part) for part in parts if isinstance(part, str))
            if len(batch) == _BATCH_EXAMPLES or size > _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _add(self, batch: Sequence[Located], encoded: Sequence[Encoded]) -> None:
        ids, entries, trained_spans = array("I"), [], []
        for (example, file, line), (tokens, trained, question) in zip(batch, encoded, strict=True):
            start, is_passage = len(ids), isinstance(example, Passage)
            ids.extend(tokens)
            # Nothing comes before an example's first token, from which to predict it.
            spans = [
                (max(a, int(not is_passage)), b) for a, b in trained if b > max(a, 1) or is_passage
            ]
            trained_spans += [(start + a, start + b) for a, b in spans]
            bounds = (spans[0][0], spans[-1][1]) if spans else (0, 0)
            if spans:
                self._shorten_prefix(tokens[: max(bounds[0] - 1, 0)])
            place = (self._draft.size // 4 + start, line, file, len(tokens))
            is_text = is_passage or isinstance(example, str)
            entries.append((*place, *bounds, *question, is_text, zlib.crc32(ids[start:])))
            self._kinds[type(example)] += 1
            if file not in self._units:
                self._units[file] = "text" if is_passage else self._reader.unit(file)
        stored = np.array(ids, "<u4") | np.uint32(UNTRAINED)
        for start, stop in trained_spans:
            stored[start:stop] &= np.uint32(UNTRAINED - 1)
        self._trained += int(np.count_nonzero(stored < UNTRAINED))
        self._draft.write(stored.tobytes())
        self._index.write(np.array(entries, ENTRY).tobytes())

    def _shorten_prefix(self, context: Sequence[int]) -> None:
        prefix = context if self._prefix is None else self._prefix[: len(context)]
        if context[: len(prefix)] != prefix:
            prefix = prefix[: next(i for i, token in enumerate(prefix) if token != context[i])]
        self._prefix = prefix

    def _where(self, located: Located, *, short: bool = False) -> str:
        path = self._reader.files[located.file][0].path
        name = printable(path.name) if short else path
        return f"{name}, {self._reader.unit(located.file)} {located.line}"

    def _notices(self) -> list[str]:
        if not self._empty:
            return self._reader.notices
        count = pluralize(self._empty, "record")
        return [
            *self._reader.notices,
            f"skipped {count} with no text, first at {self._first_empty}",
        ]


def _check_ids(paths: Sequence[Path], tokenizer: Tokenizer, on_progress: OnProgress) -> TokenSet:
    """Read each file through once, because a card gives NaN for an id that is out of range."""
    files: list[StoredFile] = []
    tokens, total = 0, sum(path.stat().st_size for path in paths)
    for path in paths:
        size = path.stat().st_size
        if not path.is_file() or path.suffix.lower() != ".bin":
            raise InputError(f"{path} is read in place, so it must be a plain file: unpack it")
        if size % 2 or not size:
            raise InputError(f"{path} has {pluralize(size, 'byte')}, so it is not uint16 token ids")
        sources.refuse_archives(path, Source(path, path).raw_head())
        ids, stamp = map_ids(path), cache.stamp([path], (_FORMAT, tokenizer.size))
        if not (stored := cache.recall(stamp, StoredFile)):
            if len(ids) > 64 and not ids[1:4096:2].any():
                raise InputError(f"{path} seems to hold 32-bit ids: save them as uint16")
            for start in range(0, len(ids), _CHUNK):
                on_progress(2 * (tokens + start), total)
                if (chunk := ids[start : start + _CHUNK]).max() >= tokenizer.size:
                    at = start + int(np.argmax(chunk >= tokenizer.size))
                    raise InputError(
                        f"{path}: token {at + 1:,} has the id {ids[at]:,}, and the tokenizer has "
                        f"{tokenizer.size:,} tokens. Use the tokenizer that made the file"
                    )
            stored = cache.in_place(path.absolute())
            cache.remember(stamp, stored, stored)
        files.append(replace(stored, notices=()) if files else stored)
        tokens += len(ids)
    return TokenSet(files=tuple(files), tokens=tokens, trained_tokens=tokens, is_continuous=True)
