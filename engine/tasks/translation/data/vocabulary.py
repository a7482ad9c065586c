"""Tokens and their ids: what every vocabulary offers, and the one of whole words."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal

PAD, UNK, START, END = 0, 1, 2, 3
SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")

FEW_WORDS = 2000
MOST_WORDS = 32_000
"""The size of a word vocabulary, unless vocab.size gives another."""

VocabKind = Literal["words", "sentencepiece"]

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile(
    r".{25}|[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{4}|[\u3400-\u9fff][。！？，]"
)


class Vocabulary(ABC):
    kind: ClassVar[VocabKind]
    tokens: Sequence[str]
    """By id, the four marks first. A word that is spelt like a mark appears a second time."""

    def __len__(self) -> int:
        return len(self.tokens)

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without START or END."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """One line of text. PAD, START and END leave no trace in it."""

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """What each id of the encoded text stands for, unknown ones too."""

    @abstractmethod
    def dump(self) -> bytes:
        """What the constructor takes."""


class WordVocabulary(Vocabulary):
    kind = "words"

    def __init__(self, dumped: bytes) -> None:
        words = dumped.decode().split()
        self.tokens = (*SPECIAL_TOKENS, *words)
        self._ids = {word: number for number, word in enumerate(words, len(SPECIAL_TOKENS))}

    @classmethod
    def learn(cls, texts: Sequence[str], size: int = 0, min_count: int = 1) -> "WordVocabulary":
        """The commonest words, within `size` tokens in all. Ties go by spelling."""
        counts: Counter[str] = Counter()
        for words in _words(texts):
            counts.update(words)
        kept = sorted(word for word, count in counts.items() if count >= min_count)
        kept.sort(key=counts.__getitem__, reverse=True)
        return cls("\n".join(kept[: (size or MOST_WORDS) - len(SPECIAL_TOKENS)]).encode())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        find = self._ids.get
        return [[find(word, UNK) for word in text.split()] for text in texts]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.tokens[number] for number in ids if number not in (PAD, START, END))

    def split(self, text: str) -> list[str]:
        return text.split()

    def dump(self) -> bytes:
        return "\n".join(self.tokens[len(SPECIAL_TOKENS) :]).encode()


def suits_words(texts: Sequence[str]) -> bool:
    """There are few different words, and they are words rather than unspaced phrases."""
    counts: Counter[str] = Counter()
    for words in _words(texts):
        counts.update(words)
        if len(counts) > FEW_WORDS:
            return False
    phrases = sum(count for word, count in counts.items() if _UNSPACED.search(word))
    return phrases <= counts.total() / 5


def _words(texts: Sequence[str]) -> Iterator[list[str]]:
    for start in range(0, len(texts), 10_000):
        yield " ".join(texts[start : start + 10_000]).split()
