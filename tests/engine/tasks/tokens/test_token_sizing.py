"""Defaults and refusals. Real data is prepared, and a base of any size stands beside it."""

import json

import pytest
from decoders import GPT2, SMOLLM2
from msgspec.structs import replace

from gputui.engine.config import keys
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.data.record import TokenData
from gputui.engine.tasks.tokens.memory import workload
from gputui.engine.tasks.tokens.sizing import size_config
from gputui.engine.training import memory_fit
from gputui.engine.training.footprint import estimate
from gputui.engine.training.sizing import GpuLimits
from support.tiny_models import write_tiny_model

GIB = 2**30
SEVEN_BILLION = replace(
    SMOLLM2, width=4096, layers=32, heads=32, key_value_heads=8, head_size=128, mlp_width=14336
)


def card(gib):
    return GpuLimits(gib * GIB, (8, 6))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The settings and the prepared data of each kind of run."""
    folder = tmp_path_factory.mktemp("sizing")
    lines = [f"say hello to the cat {number} and the dog" for number in range(2000)]
    (folder / "text.txt").write_text("\n".join(lines))
    pairs = [json.dumps({"prompt": line, "completion": "hello"}) for line in lines]
    longer = json.dumps({"prompt": "hello " * 900, "completion": "hello"})
    (folder / "few.jsonl").write_text("\n".join(pairs[:30]))
    (folder / "many.jsonl").write_text("\n".join([*pairs, longer]))
    base = {"model.base": write_tiny_model(folder / "base", max_positions=8192)}
    kinds = {
        "scratch": {"data.train": folder / "text.txt", "tokenizer.name": "bpe"},
        "text": base | {"data.train": folder / "text.txt"},
        "few": base | {"data.train": folder / "few.jsonl"},
        "many": base | {"data.train": folder / "many.jsonl"},
    }
    checked = {kind: keys.check(values) for kind, values in kinds.items()}
    return {kind: (values, TokenData.prepare(values)) for kind, values in checked.items()}


@pytest.fixture
def sized(prepared):
    def sized(kind, settings=None, *, gpu=None, base=SMOLLM2):
        values, data = prepared[kind]
        if data.base:
            data = replace(data, base=replace(data.base, architecture=base))
        return size_config(values | (settings or {}), data, gpu)

    return sized


def test_a_base_gets_lora_unless_the_rank_is_0_and_each_has_its_own_rate(sized):
    lora, wider, full = (sized("many", s) for s in ({}, {"lora.rank": 64}, {"lora.rank": 0}))
    assert (lora.lora.rank, lora.lora.scale, wider.lora.scale) == (16, 2, 2)
    assert (lora.optimizer.lr, full.optimizer.lr, lora.train.epochs) == (2e-4, 2e-5, 3)
    assert (lora.model.name, lora.model.width, lora.model.layers) == ("transformer", 576, 30)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("text", {"model.width": 64}, "model.width=64 cannot be used with a base.* 576"),
        ("text", {"model.name": "lstm"}, "model.name=lstm cannot be used with a base"),
        ("text", {"lora.rank": 0, "lora.alpha": 32}, "all weights.*no use for lora.alpha"),
        ("text", {"lora.rank": 0, "lora.targets": ("q_proj",)}, "no use for lora.targets"),
        ("text", {"lora.alpha": 0}, "no effect"),
        ("text", {"lora.targets": ("query",)}, "has no query"),
        ("text", {"train.seq_length": 8193}, "more than the 8,192 positions"),
        ("scratch", {"lora.rank": 8}, "no --base.*no use for lora.rank"),
        ("scratch", {"model.name": "gru"}, "always a transformer"),
    ],
)
def test_a_key_that_could_have_no_effect_is_refused(sized, kind, settings, message):
    with pytest.raises(InputError, match=message):
        sized(kind, settings)


@pytest.mark.parametrize(
    ("kind", "settings"), [("scratch", {}), ("many", {}), ("many", {"lora.rank": 0})]
)
def test_a_runs_whole_config_makes_the_same_run_again(sized, kind, settings):
    config = sized(kind, settings)
    assert sized(kind, keys.flatten(config)) == config


def test_a_later_change_cannot_make_rows_longer_than_the_bases_positions(sized, prepared):
    config = sized("text")
    longer = replace(config, train=replace(config.train, seq_length=8193))
    with pytest.raises(InputError, match="more than the 8,192 positions"):
        prepared["text"][1].check(longer)


def test_rows_hold_the_examples_but_neither_an_outlier_nor_more_than_the_base_can(sized, prepared):
    examples, length = prepared["many"][1].train, sized("many").train.seq_length
    assert examples.length_quantile(0.99) <= length < examples.length_quantile(1.0)
    assert sized("many", base=replace(GPT2, max_positions=40)).train.seq_length == 40


@pytest.mark.parametrize("gpu", [None, card(80)])
@pytest.mark.parametrize("kind", ["few", "many", "text", "scratch"])
def test_small_data_still_gets_steps_and_rounds_for_a_curve(sized, prepared, kind, gpu):
    config = sized(kind, gpu=gpu)
    round_steps = config.valid.every or config.valid.epochs * prepared[kind][1].updates(config)
    assert config.schedule.length >= max(10, 4 * round_steps)


def test_frozen_weights_are_in_half_precision_and_have_no_gradients_or_slots(sized):
    config = sized("many", gpu=card(24))
    counts = workload(config, SMOLLM2)
    parts = estimate(config, counts, 1)
    assert (counts.frozen, counts.parameters) == (134_515_008, 4_884_480)
    assert parts.frozen_weights == 2 * counts.frozen
    assert (parts.gradients, parts.slots) == (4 * counts.parameters, 8 * counts.parameters)


@pytest.mark.parametrize("on_card", [True, False])
def test_less_memory_means_more_passes_and_only_then_recomputation(sized, monkeypatch, on_card):
    def fitted(gib):
        monkeypatch.setattr(memory_fit, "machine_memory", lambda: 4 * gib * GIB)
        settings = {"train.seq_length": 2048, "train.batch_size": 8}
        train = sized("text", settings, gpu=card(gib) if on_card else None).train
        return train.accumulate > 1, train.recompute

    assert [fitted(gib) for gib in (80, 16, 4)] == [(False, False), (True, False), (True, True)]


def test_passes_that_the_user_chose_are_kept_and_recomputation_makes_up_for_them(sized):
    settings = {"train.seq_length": 2048, "train.batch_size": 8, "train.accumulate": 1}
    train = sized("text", settings, gpu=card(16)).train
    assert (train.accumulate, train.recompute) == (1, True)


@pytest.mark.parametrize(
    ("gib", "settings", "advice"),
    [
        (24, {"lora.rank": 0}, "Set lora.rank=16"),
        (32, {"train.recompute": False, "train.seq_length": 4096}, "Set train.recompute=true"),
        (8, {"lora.rank": 0}, "Use a smaller base"),
        (8, {}, "frozen weights 1[34].* Use a smaller base"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_with_the_numbers(sized, gib, settings, advice):
    config = sized("text", settings, gpu=card(gib), base=SEVEN_BILLION)
    cards = [Device("gpu", 0, memory=gib * GIB)]
    with pytest.raises(InputError, match=f"needs about .*{advice}.*`gputui run`"):
        memory_fit.check_fits(config, workload(config, SEVEN_BILLION), cards)
