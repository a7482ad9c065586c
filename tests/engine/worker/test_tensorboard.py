import html
import subprocess
import sys

import numpy as np
import pytest
from tensorboard import plugin_util
from tensorboard.compat.proto import graph_pb2

from gputui.engine.events import (
    AnswerPair,
    Answers,
    Decision,
    Example,
    Notice,
    Sample,
    Step,
    Tower,
    Translations,
)
from gputui.engine.jobs import ModelSummary
from gputui.engine.tasks.kmeans.data import CENTROIDS
from gputui.engine.worker.tensorboard.writer import TensorBoardWriter
from support import tensorboard_files

TABLE = "weights/embedding/table"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tensorboard"


@pytest.fixture
def board(folder):
    board = TensorBoardWriter(folder, 0)
    yield board
    board.close()


def step(number, loss=1.0, **more):
    return Step(**{"step": number, "loss": loss, "lr": None, "rate": None, "towers": [], **more})


def decision(**more):
    return Decision(step=8, accepted=True, valid_loss=2.0, best_loss=1.5, lr=1, reason="", **more)


def model_summary(tokens=()):
    graph = graph_pb2.GraphDef(node=[{"name": "scores", "op": "MatMul"}])
    return ModelSummary(graph.SerializeToString, {TABLE: tokens})


def shown(folder, tag):
    """The text of a tag as the page has it, which must be one block of code."""
    (event,) = tensorboard_files.read(folder).Tensors(tag)
    page = plugin_util.markdown_to_safe_html(event.tensor_proto.string_val[0])
    inside = page.removeprefix("<pre><code>").removesuffix("\n</code></pre>")
    assert "<" not in inside
    return html.unescape(inside)


def test_a_step_can_be_read_at_once_without_its_unknown_figures(folder, board):
    towers = [
        Tower(device="CPU", loss=2.5, rate=60, busy=0.5, tokens=30, padded=40),
        Tower(device="CPU", loss=float("nan")),
    ]
    board.add_event(step(3, 2.0, lr=0.25, rate=100, towers=towers))
    board.add_event(Notice(text="not a figure"))
    assert tensorboard_files.scalars(folder) == {
        "train/loss": [(3, 2.0)],
        "train/lr": [(3, 0.25)],
        "train/rate": [(3, 100)],
        "tower0/loss": [(3, 2.5)],
        "tower0/rate": [(3, 60)],
        "tower0/busy": [(3, 0.5)],
        "tower0/real_share": [(3, 0.75)],
    }


def test_a_round_gives_its_scores_and_those_of_each_named_set(folder, board):
    sets = {"news": {"loss": 3.0, "bleu": 12.0}}
    board.add_event(
        decision(metric="bleu", scores={"bleu": 40, "ter": None}, best_score=41, sets=sets)
    )
    assert tensorboard_files.scalars(folder) == {
        "valid/loss": [(8, 2.0)],
        "valid/bleu": [(8, 40)],
        "round/accepted": [(8, 1)],
        "round/best_loss": [(8, 1.5)],
        "round/best_bleu": [(8, 41)],
        "sets/news/loss": [(8, 3.0)],
        "sets/news/bleu": [(8, 12.0)],
    }


def test_k_means_gives_inertia_and_no_validation(folder, board):
    board.add_event(step(8, inertia=64.0))
    board.add_event(decision(inertia=32.0))
    found = tensorboard_files.scalars(folder)
    assert (found["train/inertia"], found["round/inertia"]) == ([(8, 64)], [(8, 32)])
    assert "valid/loss" not in found


def test_what_a_crashed_worker_wrote_beyond_its_checkpoint_is_dropped(folder, board):
    for number in range(1, 6):
        board.add_event(step(number))
    board.close()
    (torn,) = folder.iterdir()
    torn.write_bytes(torn.read_bytes()[:-5])
    resumed = TensorBoardWriter(folder, 2)
    assert tensorboard_files.scalars(folder)["train/loss"] == [(1, 1), (2, 1)]
    resumed.add_event(step(3, 0.5))
    resumed.close()
    assert tensorboard_files.scalars(folder)["train/loss"] == [(1, 1), (2, 1), (3, 0.5)]


def test_a_sample_is_shown_as_it_was_written(folder, board):
    text = "# *a* <b>c</b> &amp;\n```\n![x](y.png) | 猫\n\n````"
    board.add_event(Sample(step=1, text=text + "\x1b\udcff"))
    assert shown(folder, "sample") == text + r"\x1b\xff"


def test_translations_stand_under_their_sources_and_references(folder, board):
    board.add_event(Translations(step=1, examples=[Example("a _cat_", "un gato", "<unk>\ngato")]))
    assert shown(folder, "translations").splitlines() == [
        "source       a _cat_",
        "reference    un gato",
        r"translation  <unk>\x0agato",
    ]


def test_answers_stand_under_their_prompts(folder, board):
    pair = AnswerPair(prompt="a _cat_?", reference="yes", base=None, tuned="<b>\n\x1b")
    board.add_event(Answers(step=1, pairs=[pair]))
    assert shown(folder, "answers").splitlines() == [
        "prompt     a _cat_?",
        "reference  yes",
        "tuned      <b>",
        r"           \x1b",
    ]


def test_the_graph_is_read_back(folder, board):
    board.write_graph(model_summary())
    assert [node.op for node in tensorboard_files.read(folder).Graph().node] == ["MatMul"]


def test_only_weights_have_histograms_and_only_of_finite_values(folder, board):
    arrays = {
        "weights/kernel": np.array([[0, 1, 1], [3, np.nan, np.inf]], np.float32),
        "weights/bias": np.ones(4, np.float16),
        "weights/empty": np.ones(0),
        "slots/kernel": np.ones(4),
    }
    board.add_weights(7, arrays)
    found = tensorboard_files.read(folder)
    assert sorted(found.Tags()["histograms"]) == ["weights/bias", "weights/kernel"]
    (event,) = found.Histograms("weights/kernel")
    shape = event.histogram_value
    assert (event.step, shape.min, shape.max, shape.num, shape.sum) == (7, 0, 3, 4, 5)
    assert [count for count in shape.bucket if count] == [1, 2, 1]
    assert found.Histograms("weights/bias")[0].histogram_value.bucket == [4]


def test_a_large_array_is_sampled_fairly(folder, board):
    matrix = np.zeros((2**15, 4), np.float32)
    matrix[:, 0] = 1
    board.add_weights(1, {"weights/kernel": matrix})
    shape = tensorboard_files.read(folder).Histograms("weights/kernel")[0].histogram_value
    assert shape.num == matrix.size
    assert shape.sum == pytest.approx(matrix.sum(), rel=0.05)


def test_histograms_thin_out_over_many_rounds_but_keep_the_first_and_the_last(folder, board):
    for number in [*range(1001), 1000]:
        board.add_weights(number, {"weights/bias": np.arange(3.0)})
    board.close()
    steps = [event.step for event in tensorboard_files.read(folder).Histograms("weights/bias")]
    assert steps[:50] == list(range(50))
    assert steps[-2] < steps[-1] == 1000
    assert len(steps) < 200


def test_every_token_keeps_its_own_row_in_the_projector(folder, board):
    tokens = ["\t", "a", "\n", " ", "", "\r", "\u3000", "b c", "\udcff", "\x00", "猫"]
    matrix = np.random.default_rng(0).normal(size=(len(tokens), 3)).astype(np.float32)
    board.write_graph(model_summary(tokens))
    board.add_weights(1, {TABLE: matrix})
    vectors, labels = tensorboard_files.embeddings(folder)["embedding/table"]
    np.testing.assert_allclose(vectors, matrix, rtol=1e-6)
    assert labels == [r"\t", "a", r"\n", "␣", "∅", r"\r", r"\u3000", "b␣c", r"\xff", r"\x00", "猫"]


def test_the_projector_has_the_head_of_a_large_vocabulary_as_it_was_last(folder, board):
    board.write_graph(model_summary([f"w{number}" for number in range(30_000)]))
    for number in range(3):
        board.add_weights(number, {TABLE: np.full((30_000, 2), number, np.float32)})
    board.close()
    vectors, labels = tensorboard_files.embeddings(folder)["embedding/table"]
    assert (vectors.shape, labels[-1]) == ((10_000, 2), "w9999")
    assert (vectors == 2).all()


def test_a_model_without_a_graph_still_has_its_embeddings(folder, board):
    board.write_graph(ModelSummary(None, {CENTROIDS: ["cluster0", "cluster1"]}))
    board.add_weights(1, {CENTROIDS: np.array([[0.0, 0.0], [1.5, -2.0]])})
    vectors, labels = tensorboard_files.embeddings(folder)["centroids"]
    assert (vectors.tolist(), labels) == ([[0, 0], [1.5, -2]], ["cluster0", "cluster1"])


def test_every_failure_is_an_os_error(tmp_path, board):
    (tmp_path / "taken").touch()
    with pytest.raises(OSError):
        TensorBoardWriter(tmp_path / "taken", 0)
    with pytest.raises(OSError, match="graph cannot be drawn"):
        board.write_graph(ModelSummary(lambda: 1 / 0, {}))
    board.close()
    with pytest.raises(OSError):
        board.add_event(step(1))


def test_writing_never_loads_tensorflow(folder):
    script = f"""
import pathlib, sys, numpy
from gputui.engine.events import Sample
from gputui.engine.jobs import ModelSummary
from gputui.engine.worker.tensorboard.writer import TensorBoardWriter
board = TensorBoardWriter(pathlib.Path({str(folder)!r}), 0)
board.add_event(Sample(step=1, text="a"))
board.write_graph(ModelSummary(None, {{{CENTROIDS!r}: ["a", "b"]}}))
board.add_weights(1, {{{CENTROIDS!r}: numpy.eye(2)}})
board.close()
assert not {{"tensorflow", "keras"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
