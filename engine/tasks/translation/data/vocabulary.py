"""The special tokens, the interface of a vocabulary, and the vocabulary of whole words."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal

PAD, UNK, START, END = 0, 1, 2, 3
SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")

_SMALL_VOCABULARY = 2000
_DEFAULT_WORDS = 32_000
"""The size of a word vocabulary, unless vocab.size gives another."""

VocabKind = Literal["words", "sentencepiece"]

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile(
    r".{25}|[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{4}|[\u3400-\u9fff][。！？，]"
)


class Vocabulary(ABC):
    """Converts between text and token ids."""

    kind: ClassVar[VocabKind]
    tokens: Sequence[str]
    """The tokens by id, with the four special ones first.

    A word that is spelt like a special token appears a second time.
    """

    def __len__(self) -> int:
        return len(self.tokens)

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids of each text, without START or END."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """Returns one line of text, leaving out PAD, START and END."""

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """Returns the text of each token that `encode` would give, unknown ones too."""

    @abstractmethod
    def dump(self) -> bytes:
        """Returns the bytes that the constructor takes."""


class WordVocabulary(Vocabulary):
    """A vocabulary of whole words, which are split at whitespace."""

    kind = "words"

    def __init__(self, serialised: bytes) -> None:
        words = serialised.decode().split()
        self.tokens = (*SPECIAL_TOKENS, *words)
        self._ids = {word: token_id for token_id, word in enumerate(words, len(SPECIAL_TOKENS))}

    @classmethod
    def learn(cls, texts: Sequence[str], size: int = 0, min_count: int = 1) -> "WordVocabulary":
        """Keeps the commonest words, up to `size` tokens in all. Ties go by spelling."""
        counts: Counter[str] = Counter()
        for words in _word_blocks(texts):
            counts.update(words)
        kept = sorted(word for word, count in counts.items() if count >= min_count)
        kept.sort(key=counts.__getitem__, reverse=True)
        return cls("\n".join(kept[: (size or _DEFAULT_WORDS) - len(SPECIAL_TOKENS)]).encode())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        find = self._ids.get
        return [[find(word, UNK) for word in text.split()] for text in texts]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(
            self.tokens[token_id] for token_id in ids if token_id not in (PAD, START, END)
        )

    def split(self, text: str) -> list[str]:
        return text.split()

    def dump(self) -> bytes:
        return "\n".join(self.tokens[len(SPECIAL_TOKENS) :]).encode()


def suits_words(texts: Sequence[str]) -> bool:
    """Tells whether the texts have few distinct words, and few phrases written without spaces."""
    counts: Counter[str] = Counter()
    for words in _word_blocks(texts):
        counts.update(words)
        if len(counts) > _SMALL_VOCABULARY:
            return False
    phrases = sum(count for word, count in counts.items() if _UNSPACED.search(word))
    return phrases <= counts.total() / 5


def _word_blocks(texts: Sequence[str]) -> Iterator[list[str]]:
    for start in range(0, len(texts), 10_000):
        yield " ".join(texts[start : start + 10_000]).split()
