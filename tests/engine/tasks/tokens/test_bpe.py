"""Learning a vocabulary."""

import json

from gputui.engine.tasks.tokens import bpe
from gputui.engine.tasks.tokens.tokenizer import Vocabulary


def test_the_commonest_pair_is_merged_first_and_never_across_words():
    model = json.loads(bpe.learn(["hug hug hug pug pug pun bun"], 1000))["model"]
    assert model["merges"] == ["u g", "Ġ p", "h ug", "Ġ hug", "u n", "Ġp ug"]


def test_the_size_is_kept_and_any_text_comes_back_as_it_was():
    vocabulary = Vocabulary(bpe.learn(["aaaaa the cat and the other cat " * 3], 262), "bpe")
    assert vocabulary.size == 262
    text = "".join(map(chr, range(1, 300))) + " the 猫 🐈\r\n"
    ids = vocabulary.encode_all([text])[0]
    assert vocabulary.decode(ids) == text == "".join(map(vocabulary.decode_stream(), ids))
    assert vocabulary.spelled_bytes[ids].sum() == len(text.encode())


def test_a_larger_corpus_gets_a_larger_vocabulary():
    assert [bpe.size_for(size) for size in (0, 2**20, 2**26, 2**40)] == [512, 2048, 16384, 32768]
