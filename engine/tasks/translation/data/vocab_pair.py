"""A run's two vocabularies: choosing their kind, learning them, and their file in the cache."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from gputui.engine.errors import InputError
from gputui.engine.tasks.translation.data.subwords import Subwords
from gputui.engine.tasks.translation.data.vocabulary import (
    MARKS,
    Kind,
    Vocabulary,
    Words,
    suits_words,
)


class Recipe(NamedTuple):
    """The vocab.* keys. None leaves a choice to the text."""

    kind: Kind | None
    size: int
    min_count: int
    joint: bool | None


class _File(msgspec.Struct):
    kind: Kind
    vocabularies: list[bytes]


class Lexicon(NamedTuple):
    source: Vocabulary
    target: Vocabulary

    @classmethod
    def learn(cls, sources: Sequence[str], targets: Sequence[str], recipe: Recipe) -> "Lexicon":
        if 0 < recipe.size <= len(MARKS):
            raise InputError(
                f"vocab.size={recipe.size} leaves no room beside the {len(MARKS)} special tokens"
            )
        kind = recipe.kind
        if kind is None:
            kind = "words" if suits_words(sources) and suits_words(targets) else "sentencepiece"

        def learn(texts: Sequence[str]) -> Vocabulary:
            if kind == "sentencepiece":
                return Subwords.learn(texts, recipe.size)
            words = Words.learn(texts, recipe.size, recipe.min_count)
            if len(words) == len(MARKS):
                raise InputError(f"no word occurs vocab.min_count={recipe.min_count} times")
            return words

        if kind == "sentencepiece" if recipe.joint is None else recipe.joint:
            both = learn([*sources, *targets])
            return cls(both, both)
        return cls(learn(sources), learn(targets))

    @classmethod
    def load(cls, dumped: bytes) -> "Lexicon":
        file = msgspec.json.decode(dumped, type=_File)
        found = [(Words if file.kind == "words" else Subwords)(part) for part in file.vocabularies]
        return cls(found[0], found[-1])

    @property
    def joint(self) -> bool:
        return self.source is self.target

    def dump(self) -> bytes:
        parts = [self.source] if self.joint else [self.source, self.target]
        return msgspec.json.encode(_File(self.source.kind, [part.dump() for part in parts]))
