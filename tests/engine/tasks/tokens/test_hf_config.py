"""Reading and writing config.json."""

import pytest

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.architecture import RopeScaling
from gputui.engine.tasks.tokens.hf_config import from_architecture, to_architecture
from support.tiny_models import FAMILIES, tiny_architecture


def config(family, **changes):
    return from_architecture(tiny_architecture(family)) | changes


@pytest.mark.parametrize(
    "architecture",
    [
        *map(tiny_architecture, FAMILIES),
        tiny_architecture("qwen3", sliding_window=8, qkv_bias=True, attention_output_bias=True),
        tiny_architecture(
            "llama", mlp_bias=True, rope_scaling=RopeScaling(kind="linear", factor=2)
        ),
    ],
)
def test_a_written_config_reads_back(architecture):
    assert to_architecture(from_architecture(architecture)) == (architecture, ())


def test_the_spellings_of_transformers_5_mean_the_same():
    old = config("llama", rope_theta=5e5, torch_dtype="bfloat16")
    new = config("llama", dtype="bfloat16")
    del new["rope_theta"]
    new["rope_parameters"] = new.pop("rope_scaling") | {"rope_theta": 5e5}
    assert to_architecture(new) == to_architecture(old)


def test_options_that_change_nothing_pass():
    unused = {"use_sliding_window": False, "sliding_window": 32768, "max_window_layers": 1}
    harmless = {"_name_or_path": "x", "pad_token_id": 3, "use_mrope": False, "use_cache": True}
    layers = {"layer_types": ["full_attention"] * 2}
    read, _ = to_architecture(config("qwen2", **unused, **harmless, **layers))
    assert read == tiny_architecture("qwen2")


def test_dropout_that_is_not_applied_gets_a_notice():
    _, (notice,) = to_architecture(config("gpt2", resid_pdrop=0.1, attn_pdrop=0.0))
    assert "(resid_pdrop=0.1)" in notice


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("llama", {"model_type": "gemma"}, "gemma"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "SequenceClass"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"auto_map": {"AutoModel": "code.Model"}}, "auto_map"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ("llama", {"hidden_act": "relu"}, "hidden_act"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"logit_softcap": 30.0}, "logit_softcap"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("mistral", {"num_local_experts": 8}, "mixture of experts"),
        (
            "qwen2",
            {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
            "some",
        ),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"activation_function": "gelu"}, "activation_function"),
    ],
)
def test_what_the_decoder_lacks_is_refused_by_name(family, changes, named):
    with pytest.raises(InputError, match=f"{named}.*`gputui run`"):
        to_architecture(config(family, **changes))


@pytest.mark.parametrize("size", [0, "32", None, 1.5])
def test_a_size_that_is_no_count_is_refused(size):
    with pytest.raises(InputError, match="bad hidden_size"):
        to_architecture(config("llama", hidden_size=size))
