"""Learns a byte-level BPE vocabulary, split into words as GPT-2's is.

From version 1 the `tokenizers` library has no trainer, so the merges are learned here, and the
library applies them. Ties go to the pair of lower ids, so the same text gives the same vocabulary.
"""

import heapq
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise

END_TOKEN = "<|endoftext|>"

# GPT-2's pattern, as nearly as `re` can spell it. It only decides which pairs are counted.
_WORD = re.compile(r"'(?:[sdmt]|ll|ve|re)| ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+|\s+(?!\S)|\s+")
_MAX_WORD_BYTES = 64
_MAX_WORDS_BYTES = 2**21
"""Only the commonest words count, up to this size in all, which bounds time and memory."""

Pair = tuple[int, int]


def size_for(corpus_bytes: int) -> int:
    """Return a size of vocabulary whose rarer tokens a corpus still has often enough to learn."""
    return int(2 ** min(max(math.floor(math.log2(4 * corpus_bytes + 1) / 2), 9), 15))


def learn(texts: Iterable[str], size: int, on_merge: Callable[[], None] = lambda: None) -> str:
    """Return a tokenizer.json of at most `size` tokens: the bytes, the merges and an end token."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(_WORD.findall(text.replace(END_TOKEN, "\n")))
    words, weights, total = [], [], 0
    for word, count in counts.most_common():
        words.append(list(word.encode(errors="replace")[:_MAX_WORD_BYTES]))
        weights.append(count)
        if (total := total + len(words[-1])) > _MAX_WORDS_BYTES:
            break
    names = _byte_names()
    vocabulary, merges = {name: number for number, name in enumerate(names)}, []
    pairs = _PairCounts(words, weights)
    while len(vocabulary) < size - 1 and (pair := pairs.pop_commonest()):
        left, right = names[pair[0]], names[pair[1]]
        if left + right not in vocabulary:
            vocabulary[left + right] = len(names)
            names.append(left + right)
        merges.append(f"{left} {right}")
        pairs.merge(pair, vocabulary[left + right])
        on_merge()
    return _definition(vocabulary, list(dict.fromkeys(merges)))


class _PairCounts:
    """How often each pair of neighbouring tokens occurs in some words, as pairs are merged."""

    def __init__(self, words: list[list[int]], weights: list[int]) -> None:
        self._words, self._weights = words, weights
        self._counts: dict[Pair, int] = defaultdict(int)
        self._holders: dict[Pair, set[int]] = defaultdict(set)
        for number, word in enumerate(words):
            for pair in pairwise(word):
                self._counts[pair] += weights[number]
                self._holders[pair].add(number)
        self._heap = sorted((-count, pair) for pair, count in self._counts.items())

    def pop_commonest(self) -> Pair | None:
        """Return None once no pair occurs twice."""
        while self._heap:
            recorded, pair = heapq.heappop(self._heap)
            count = self._counts[pair]
            if count == -recorded:
                return pair if count > 1 else None
            if count:  # merges have made it rarer since it was pushed
                heapq.heappush(self._heap, (-count, pair))
        return None

    def merge(self, pair: Pair, token: int) -> None:
        (left, right), counts, made = pair, self._counts, set()
        for number in self._holders.pop(pair, ()):
            word, weight, at = self._words[number], self._weights[number], 0
            while at < len(word) - 1:
                if word[at] == left and word[at + 1] == right:
                    for old in pairwise(word[max(at - 1, 0) : at + 3]):
                        counts[old] -= weight
                    word[at : at + 2] = [token]
                    for new in pairwise(word[max(at - 1, 0) : at + 2]):
                        counts[new] += weight
                        self._holders[new].add(number)
                        made.add(new)
                at += 1
        for new in made:
            heapq.heappush(self._heap, (-counts[new], new))


def _byte_names() -> list[str]:
    """Return the character for each byte: itself if it is visible, or else one from 256 on."""
    spare = iter(range(256, 512))
    is_visible = [chr(byte).isprintable() and byte != ord(" ") for byte in range(256)]
    return [chr(byte if is_visible[byte] else next(spare)) for byte in range(256)]


def _definition(vocabulary: dict[str, int], merges: list[str]) -> str:
    """Write the format that every version of `tokenizers` reads, as exports are loaded by any."""
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": True,
    }
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    end = len(vocabulary)
    definition = {
        "version": "1.0",
        **dict.fromkeys(("truncation", "padding", "normalizer")),
        "added_tokens": [{"id": end, "content": END_TOKEN, "special": True, **flags}],
        **dict.fromkeys(("pre_tokenizer", "post_processor", "decoder"), byte_level),
        "model": {"type": "BPE", "vocab": vocabulary | {END_TOKEN: end}, "merges": merges},
    }
    return json.dumps(definition, ensure_ascii=False)
