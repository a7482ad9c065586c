"""Learns, saves and loads a run's source and target vocabularies."""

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
    """The vocab.* settings. A None is decided from the text."""

    kind: VocabKind | None
    size: int
    min_count: int
    joint: bool | None


class _VocabFile(msgspec.Struct):
    kind: VocabKind
    vocabularies: list[bytes]


class VocabPair(NamedTuple):
    """The source and the target vocabulary, which are one object if they are joint."""

    source: Vocabulary
    target: Vocabulary

    @classmethod
    def learn(
        cls, sources: Sequence[str], targets: Sequence[str], settings: VocabSettings
    ) -> "VocabPair":
        if 0 < settings.size <= len(SPECIAL_TOKENS):
            raise InputError(
                f"vocab.size={settings.size} leaves no room beside the "
                f"{len(SPECIAL_TOKENS)} special tokens"
            )
        kind = settings.kind
        if kind is None:
            kind = "words" if suits_words(sources) and suits_words(targets) else "sentencepiece"

        def learn(texts: Sequence[str]) -> Vocabulary:
            if kind == "sentencepiece":
                return SubwordVocabulary.learn(texts, settings.size)
            words = WordVocabulary.learn(texts, settings.size, settings.min_count)
            if len(words) == len(SPECIAL_TOKENS):
                raise InputError(f"no word occurs vocab.min_count={settings.min_count} times")
            return words

        joint = (kind == "sentencepiece") if settings.joint is None else settings.joint
        if joint:
            both = learn([*sources, *targets])
            return cls(both, both)
        return cls(learn(sources), learn(targets))

    @classmethod
    def load(cls, serialised: bytes) -> "VocabPair":
        file = msgspec.json.decode(serialised, type=_VocabFile)
        vocabulary_type = WordVocabulary if file.kind == "words" else SubwordVocabulary
        vocabs = [vocabulary_type(part) for part in file.vocabularies]
        return cls(vocabs[0], vocabs[-1])

    @property
    def joint(self) -> bool:
        return self.source is self.target

    def dump(self) -> bytes:
        parts = [self.source] if self.joint else [self.source, self.target]
        return msgspec.json.encode(_VocabFile(self.source.kind, [part.dump() for part in parts]))
