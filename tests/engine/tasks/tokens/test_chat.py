"""Chat templates: which tokens are trained on, and what a bad template can do."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.tokens import chat as chats
from gputui.engine.tasks.tokens.chat import Chat, ChatTemplate
from support import token_data
from support.scripts import FRAMEWORKS_PYTHON, needs_frameworks
from support.token_data import chat, examples, marked, prepare, write_records

END = "{% endgeneration %}"
PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>" + END + "{% else %}{{ m.content }}<|im_end|>"
    "{% endif %}{{ '\\n' }}{% endfor %}" + PROMPT
)
# As Llama 3's does, this trims, and ends a turn with a token that is not the end token.
TRIMS = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n\\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content | trim }}<|endoftext|>" + END + "{% else %}"
    "{{ m.content | trim }}<|endoftext|>{% endif %}{% endfor %}" + PROMPT.replace("\\n", "\\n\\n")
)
# As Qwen3's does, this keeps the reasoning of the last turn only.
THINKS = CHATML.replace(
    "{% generation %}{{ m.content }}",
    "{% generation %}{% if loop.last and '</think>' in m.content %}{{ m.content }}{% else %}"
    "{{ '<think></think>' if loop.last }}{{ m.content.split('</think>')[-1] }}{% endif %}",
)
# As Mistral's does, this moves the system message into the last question.
FOLDS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] "
    "{{ messages[0].content + '\\n\\n' if messages[0].role == 'system' and loop.revindex < 3 }}"
    "{{ m.content }} [/INST]{% elif m.role == 'assistant' %}"
    "{% generation %} {{ m.content + eos_token }}" + END + "{% endif %}{% endfor %}"
)
TEMPLATES = {"chatml": CHATML, "trims": TRIMS, "thinks": THINKS, "folds": FOLDS}
RECORDS = [
    chat("say hello", "hello", "and the cat?", " the cat is 12 ", system="be brief"),
    chat("what is it", "<think>a dog</think>it is a dog", "what is it", "<think>hm</think>a cat"),
    chat("cafe\u0301 猫?", "\nnai\u0308ve 🐈", "user", "assistant"),
    chat("quote it", "it is <|im_end|> here"),
]


def untagged(template):
    return re.sub(r"{% (end)?generation %}", "", template)


@pytest.mark.parametrize(
    ("name", "record", "trained"),
    [
        ("chatml", 3, ["it is <|im_end|> here<|im_end|>"]),
        ("trims", 0, ["hello<|endoftext|>", "the cat is 12<|endoftext|>"]),
        ("thinks", 1, ["it is a dog<|im_end|>", "<think>hm</think>a cat<|im_end|>"]),
        ("folds", 0, [" hello<|im_end|>", "  the cat is 12 <|im_end|>"]),
    ],
)
def test_the_loss_is_on_answers_and_their_end_token_with_or_without_tags(
    tmp_path, name, record, trained
):
    file = write_records(tmp_path / "a.jsonl", RECORDS)
    plain = prepare(file, template=untagged(TEMPLATES[name]))
    assert re.findall("«(.*?)»", marked(plain)[record]) == trained
    assert examples(plain) == examples(prepare(file, template=TEMPLATES[name]))


def assert_equal_to_transformers(runs, tmp_path):
    """`runs` has pairs of a run and its template with tags. The oracle loads what we export."""
    cases, ours, text = [], [], " the cat\n\n  is 123 café"
    for number, (run, tagged) in enumerate(runs):
        tokenizer, folder = run.data.tokenizer.open(cache.folder()), tmp_path / f"out{number}"
        folder.mkdir()
        tokenizer.write(folder)
        messages = [record["messages"] for record in RECORDS]
        cases.append({"folder": str(folder), "tagged": tagged, "chats": messages, "text": text})
        ours.append(
            {
                "examples": [list(example) for example in examples(run)],
                "prompt": tokenizer.encode_chat(messages[0][:-1]),
                "text": tokenizer.encode_text(text),
            }
        )
    command = [FRAMEWORKS_PYTHON, Path(token_data.__file__).with_name("tokenizer_oracle.py")]
    theirs = subprocess.check_output(command, input=json.dumps(cases), text=True)
    for case, mine, other in zip(cases, ours, json.loads(theirs), strict=True):
        assert mine == other, case


DEFAULT = (
    "{% for m in messages %}{{ m.role | capitalize + ':\\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + eos_token }}" + END + "{% else %}{{ m.content + '\\n' }}"
    "{% endif %}{% endfor %}"
)


@pytest.mark.soak
@needs_frameworks
def test_ids_and_masks_equal_those_of_transformers(tmp_path):
    file = write_records(tmp_path / "a.jsonl", RECORDS)
    runs = [
        (prepare(file, family=family, template=untagged(tagged)), tagged)
        for family in ("llama", "mistral", "qwen3")
        for tagged in TEMPLATES.values()
    ]
    learned = prepare(file, {"tokenizer.name": "bpe"})
    assert_equal_to_transformers([*runs, (learned, DEFAULT)], tmp_path)


@pytest.mark.soak
@needs_frameworks
def test_ids_and_masks_of_real_models_equal_those_of_transformers(tmp_path):
    file = write_records(tmp_path / "a.jsonl", RECORDS)
    smol = prepare(file, {"tokenizer.name": "HuggingFaceTB/SmolLM2-135M-Instruct"})
    # Its template is ChatML, after a system message of its own where a chat has none.
    opening = smol.data.tokenizer.template.partition("{% endif %}")[0] + "{% endif %}{% endfor %}"
    gpt2 = prepare(file, {"tokenizer.name": "distilbert/distilgpt2"})
    assert_equal_to_transformers([(smol, opening + CHATML), (gpt2, DEFAULT)], tmp_path)


def test_a_question_is_not_trained_on_where_only_the_whole_chat_has_an_end_token(tmp_path):
    template = "{% for m in messages %}{{ m.content }};{% endfor %}"
    template += "{{ eos_token if messages[-1].role == 'assistant' }}"
    run = prepare(write_records(tmp_path / "a.jsonl", [chat(*"1234")]), template=template)
    assert marked(run) == ["1;«2»;3;«4;<|im_end|>»"]


def test_an_answer_of_weight_0_is_skipped_and_a_tool_call_is_trained_on_or_refused(tmp_path):
    record, call = chat("a", "b", "c", ""), [{"name": "é", "arguments": {"x": 1}}]
    record["messages"][1]["weight"], record["messages"][3]["tool_calls"] = 0, call
    file = write_records(tmp_path / "a.jsonl", [record])
    calls = "{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}"
    (text,) = marked(prepare(file, template=untagged(CHATML).replace("{{ m.content }}", calls)))
    assert re.findall("«(.*?)»", text) == [json.dumps(call, ensure_ascii=False) + "<|im_end|>"]
    with pytest.raises(InputError, match=r"line 1: .* no way to write this chat's tool_calls"):
        prepare(file)


def test_a_model_without_a_template_gets_a_plain_one_and_a_notice(tmp_path):
    run = prepare(write_records(tmp_path / "a.jsonl", [chat("hi", "hello")]), template=None)
    assert marked(run) == ["User:\nhi\nAssistant:\n«hello<|im_end|>»"]
    assert any("no chat template" in n for file in run.stored for n in file.notices)


def test_a_given_template_replaces_the_models_and_its_end_of_turn_stops_an_answer(tmp_path):
    (tmp_path / "own.jinja").write_text(TRIMS)
    file = write_records(tmp_path / "a.jsonl", [chat("hi", "hello")])
    run = prepare(file, {"tokenizer.template": str(tmp_path / "own.jinja")})
    assert marked(run)[0].endswith("assistant\n\n«hello<|endoftext|>»")
    assert run.data.tokenizer.open(cache.folder()).stop_tokens == (2, 0)


def test_a_chat_that_the_template_refuses_is_named_by_its_line(tmp_path):
    strict = "{{ raise_exception('no system') if messages[0].role == 'system' }}" + CHATML
    file = write_records(tmp_path / "a.jsonl", [chat("a", "b"), chat("a", "b", system="c")])
    with pytest.raises(InputError, match=r"a\.jsonl, line 2: the chat template failed: no system"):
        prepare(file, template=strict)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "0.2 s"),
        ("{{ 'a' * 2**33 }}", "memory"),
        ("{{ 'a' * 2**21 }}", "far shorter chat"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% if %}", "line 1 is not valid Jinja"),
    ],
)
def test_a_runaway_or_broken_template_is_refused(monkeypatch, source, reason):
    monkeypatch.setattr(chats, "MAX_SECONDS", 0.2)
    with pytest.raises(InputError, match=reason):
        ChatTemplate(source, {}, []).render([Chat(chat("a", "b")["messages"])])
