from collections import Counter

from gputui.engine.io.tables.words import learn_vocabulary

ROWS = "".join(f'{i % 2},"It was {("bad", "GOOD")[i % 2]}, said no{i}",{i}.5\n' for i in range(12))


def test_sentences_become_a_column_for_each_common_word(load, write):
    loaded = load(write("a.csv", "label,review,price\n" + ROWS), data_missing="fill")
    words = ("bad", "good", "it", "said", "was")
    assert loaded.data.columns == (*(f"review:{word}" for word in words), "price")
    later = write("b.csv", "price,review,label\n1,Good and new,1\n2,,0\n")
    features, _ = loaded.whole(loaded.data.prepare_eval_frames([later], loaded.config))
    assert features.tolist() == [[0, 1, 0, 0, 0, 1], [0, 0, 0, 0, 0, 2]]


def test_sentences_in_the_last_column_are_not_taken_for_the_labels(load, write):
    rows = "".join(f"{('ham', 'spam')[i % 2]},call me on line {i}\n" for i in range(12))
    assert load(write("a.csv", "kind,message\n" + rows)).data.classes == ("ham", "spam")


def test_names_are_text_only_if_the_user_says_so(load, write):
    rows = "".join(f"{i}.5,{('Mr', 'Ms')[i % 2]} Name{i} Jr,{i % 2}\n" for i in range(12))
    path = write("a.csv", "age,name,label\n" + rows)
    assert load(path).data.columns == ("age",)
    assert load(path, frames_text="name").data.columns == ("age", "name:jr", "name:mr", "name:ms")


def test_the_vocabulary_keeps_the_words_that_are_in_most_rows():
    assert learn_vocabulary(Counter({"a b b b": 2, "c a": 3, "d": 1}), 2) == ("a", "c")
