"""The dashboard's answers and the fitting of prompts, with a model that only repeats a token."""

import itertools

import pytest

from gputui.engine.config import keys
from gputui.engine.io import cache
from gputui.engine.queries import Message
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data.record import TokenData
from gputui.engine.tasks.tokens.samples import Sampler
from gputui.engine.tasks.tokens.text_writer import TextWriter, fit_prompt
from support.chats import TUNING, write_chats
from support.tiny_models import write_tiny_model


class Repeater:
    """Stands for a `Generator`. The base repeats "b", and the present weights repeat `letter`."""

    max_positions = 64

    def __init__(self, tokenizer, letter):
        self.letter, self.prompts, self._ids = letter, [], tokenizer.ids

    def stream(self, prompt_ids, max_tokens, *, adapter, **_):
        self.prompts.append(prompt_ids)
        count = min(max_tokens, self.max_positions - len(prompt_ids) + 1)
        return [self._ids[self.letter if adapter else "b"]] * count


@pytest.fixture
def data(home, tmp_path):
    files = {"data.train": write_chats(tmp_path / "chats.jsonl")}
    return TokenData.prepare(keys.check(files | {"model.base": write_tiny_model(tmp_path / "m")}))


@pytest.fixture
def tokenizer(data):
    return data.tokenizer.open(cache.folder())


def opened(data, **settings):
    config = keys.build(TokenConfig, TUNING | settings)
    return data.open(config, cache.folder()), RunSpec(config, data)


def test_an_adapters_answers_stand_beside_the_bases_and_cost_nothing_at_the_start(data, tokenizer):
    model = Repeater(tokenizer, "t")
    sampler = Sampler(model, tokenizer, *opened(data, **{"lora.rank": 4}))
    assert not model.prompts
    pairs = sampler.sample(7).pairs
    assert [(pair.base, pair.tuned) for pair in pairs] == [("b" * 8, "t" * 8)] * 3
    assert all(pair.prompt == f"say {pair.reference}" for pair in pairs)


def test_with_no_adapter_the_base_answers_at_the_first_start_alone(data, tokenizer):
    first, resumed = Repeater(tokenizer, "t"), Repeater(tokenizer, "t")
    Sampler(first, tokenizer, *opened(data))
    sampler = Sampler(resumed, tokenizer, *opened(data))
    assert first.prompts and not resumed.prompts
    assert {pair.base for pair in sampler.sample(1).pairs} == {"b" * 8}


def test_trained_weights_are_never_passed_off_as_the_base(data, tokenizer):
    sampler = Sampler(Repeater(tokenizer, "t"), tokenizer, *opened(data, **{"sample.prompts": 1}))
    sampler.configure(*opened(data, **{"sample.prompts": 4}))
    assert [pair.base for pair in sampler.sample(1).pairs].count(None) >= 3


def test_a_slow_models_answers_are_cut_short(data, tokenizer):
    a_second_a_token = itertools.count().__next__
    sampler = Sampler(
        Repeater(tokenizer, "t"),
        tokenizer,
        *opened(data, **{"sample.length": 99}),
        a_second_a_token,
    )
    assert [pair.tuned for pair in sampler.sample(1).pairs] == ["t" * 16 + "…"] * 3


def test_text_goes_on_beyond_the_models_positions(tokenizer):
    model = Repeater(tokenizer, "t")
    pieces = TextWriter(model, tokenizer).write([5], 200, temperature=0, seed=(1,))
    assert "".join(pieces) == "t" * 200
    assert max(map(len, model.prompts)) == 32


def test_a_long_chat_loses_its_oldest_turns_but_not_its_system_message(tokenizer):
    turns = [Message(role, f"say {n}") for n in range(20) for role in ("user", "assistant")]
    chat, notices = [Message("system", "the dog"), *turns, Message("user", "hello")], []
    ids = fit_prompt(chat, tokenizer, 128, 500, notices)
    text = tokenizer.decode(ids)
    assert len(ids) <= 96 and "the dog" in text and "say 19" in text and "say 0" not in text
    assert "did not read the oldest" in notices[0]


def test_a_prompt_beyond_the_positions_keeps_its_end_with_a_notice(tokenizer):
    notices = []
    ids = fit_prompt("the cat " * 100 + "hello", tokenizer, 16, 5, notices)
    assert len(ids) == 16 and tokenizer.decode(ids).endswith("hello")
    assert "read only the last 16" in notices[0]
