"""What `gputui check` says of a token run's data."""

from gputui.engine.io.report import DataReport
from gputui.engine.tasks.tokens.checks import check_data
from support.tiny_models import CHAT_TEMPLATE
from support.token_data import chat, prepare, write_records


def report_on(tmp_path, records, settings=(), **model):
    report = DataReport()
    check_data(report, prepare(write_records(tmp_path / "a.jsonl", records), settings, **model), 1)
    return report


def test_it_marks_an_example_and_names_those_that_are_cut_or_teach_nothing(tmp_path):
    long = "9" * 200
    records = [chat("hi", "hello"), chat("hi", long), chat(long, "no"), chat("hi"), chat("hi", " ")]
    report = report_on(tmp_path, records)
    assert dict(report.lines)["example"].endswith("assistant\\n«hello<|im_end|>»\\n")
    assert (report.figures["cut_examples"], report.figures["untrained_examples"]) == (1, 3)
    assert report.figures["row_fill"] == report.figures["train_tokens"] / (2 * 96)
    places = [warning.partition(":")[0] for warning in report.warnings]
    assert places == ["a.jsonl, line 2", "a.jsonl, line 3", "a.jsonl, lines 4, 5"]


def test_it_warns_of_validation_examples_that_are_also_trained_on(tmp_path):
    valid = write_records(tmp_path / "b.jsonl", [{"text": "the dog"}, {"text": "the cat"}])
    report = report_on(tmp_path, [{"text": "the cat"}], {"data.valid": (str(valid),)})
    assert report.warnings == ["b.jsonl, line 2: also in training, which flatters validation"]


def test_it_warns_when_the_model_would_not_learn_to_chat_or_to_stop(tmp_path):
    (warning,) = report_on(tmp_path, [{"prompt": "a", "completion": " b"}]).warnings
    assert "do not go through the chat template" in warning
    endless = CHAT_TEMPLATE.replace("<|im_end|>", "")
    (warning,) = report_on(tmp_path, [chat("hi", "hello")], template=endless).warnings
    assert "will not learn to stop" in warning
