"""A run's two vocabularies: choosing their kind, learning them, and their file in the cache."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.translation.data.subwords import SubwordVocabulary
from gputui.engine.tasks.translation.data.vocabulary import (
    SPECIAL_TOKENS,
    VocabKind,
    Vocabulary,
    WordVocabulary,
    suits_words,
)


@cache.stamped_as("Recipe")
class VocabSettings(NamedTuple):
    """The vocab.* keys. None leaves a choice to the text."""

    kind: VocabKind | None
    size: int
    min_count: int
    joint: bool | None


class _VocabFile(msgspec.Struct):
    kind: VocabKind
    vocabularies: list[bytes]


class VocabPair(NamedTuple):
    source: Vocabulary
    target: Vocabulary

    @classmethod
    def learn(
        cls, sources: Sequence[str], targets: Sequence[str], recipe: VocabSettings
    ) -> "VocabPair":
        if 0 < recipe.size <= len(SPECIAL_TOKENS):
            raise InputError(
                f"vocab.size={recipe.size} leaves no room beside the {len(SPECIAL_TOKENS)} special tokens"
            )
        kind = recipe.kind
        if kind is None:
            kind = "words" if suits_words(sources) and suits_words(targets) else "sentencepiece"

        def learn(texts: Sequence[str]) -> Vocabulary:
            if kind == "sentencepiece":
                return SubwordVocabulary.learn(texts, recipe.size)
            words = WordVocabulary.learn(texts, recipe.size, recipe.min_count)
            if len(words) == len(SPECIAL_TOKENS):
                raise InputError(f"no word occurs vocab.min_count={recipe.min_count} times")
            return words

        if kind == "sentencepiece" if recipe.joint is None else recipe.joint:
            both = learn([*sources, *targets])
            return cls(both, both)
        return cls(learn(sources), learn(targets))

    @classmethod
    def load(cls, dumped: bytes) -> "VocabPair":
        file = msgspec.json.decode(dumped, type=_VocabFile)
        found = [
            (WordVocabulary if file.kind == "words" else SubwordVocabulary)(part)
            for part in file.vocabularies
        ]
        return cls(found[0], found[-1])

    @property
    def joint(self) -> bool:
        return self.source is self.target

    def dump(self) -> bytes:
        parts = [self.source] if self.joint else [self.source, self.target]
        return msgspec.json.encode(_VocabFile(self.source.kind, [part.dump() for part in parts]))
