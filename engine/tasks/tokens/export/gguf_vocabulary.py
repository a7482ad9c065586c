"""Describes a tokenizer.json in GGUF's terms.

llama.cpp does not run tokenizer.json. It has tokenizers of its own, which a GGUF file picks by
name, so a tokenizer that is none of them is refused.
"""

import json
import re
from typing import Any

from gguf import GGUFWriter, TokenType

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.export.trained_model import TrainedModel
from gputui.engine.text import excerpt, listing

Step = dict[str, Any]

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_PUNCTUATION = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = _CONTRACTIONS + r"\p{N}{1,3}" + _PUNCTUATION
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRE_TOKENIZERS: dict[tuple[tuple[str, ...], bool], str] = {
    ((_GPT2,), False): "gpt-2",
    ((r"\p{N}", _GPT2), False): "smollm",
    ((_CONTRACTIONS + r"\p{N}" + _PUNCTUATION,), False): "qwen2",
    ((_LLAMA3,), True): "llama-bpe",
    ((_LLAMA3,), False): "smaug-bpe",
    ((_TEKKEN,), True): "tekken",
}
"""llama.cpp's names, by the patterns that split text, and by whether known words skip merging."""


def unreproducible(what: str) -> InputError:
    return InputError(
        f"llama.cpp could not reproduce this model, because of {what}. Export it with --hf instead"
    )


def add_vocabulary(writer: GGUFWriter, model: TrainedModel) -> list[str]:
    """Add the tokenizer and the chat template, and return notices of where llama.cpp differs."""
    description = json.loads(model.tokenizer.definition)
    bpe = description["model"]
    if bpe.get("type", "BPE") != "BPE" or not bpe.get("merges"):
        raise unreproducible(f"its tokenizer, a {bpe.get('type', 'BPE')} model with no merges")
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if bpe.get(option):
            raise unreproducible(f"its tokenizer's {option}")
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in bpe["merges"]]
    steps = _flatten(description.get("normalizer")) + _flatten(description.get("pre_tokenizer"))
    is_byte_level = any(step["type"] == "ByteLevel" for step in steps)
    tokens, types = _list_tokens(description, model.architecture.vocabulary, is_byte_level)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    if is_byte_level:
        notices = _add_byte_level(writer, steps, merges, bool(bpe.get("ignore_merges")))
    else:
        notices = _add_pieces(writer, steps, merges, tokens, types, model.is_chat)
    _add_special_tokens(writer, model, types)
    added = description.get("added_tokens") or []
    if strips := [excerpt(t["content"]) for t in added if t.get("lstrip") or t.get("rstrip")]:
        notices.append(f"llama.cpp keeps the spaces beside {listing(strips, 3)}, which we drop")
    return notices


def _flatten(step: Step | None) -> list[Step]:
    if not step or step["type"] != "Sequence":
        return [step] if step else []
    parts = step.get("normalizers") or step.get("pretokenizers") or []
    return [inner for part in parts for inner in _flatten(part)]


def _refuse_step(step: Step) -> InputError:
    return unreproducible(f"this step of its tokenizer: {excerpt(json.dumps(step), 200)}")


def _list_tokens(
    description: Step, size: int, is_byte_level: bool
) -> tuple[list[str], list[TokenType]]:
    """Return a name and a type for each row of the embedding, which may outnumber the tokens."""
    tokens, types = [f"[PAD{index}]" for index in range(size)], [TokenType.UNUSED] * size
    for token, index in description["model"]["vocab"].items():
        is_byte = not is_byte_level and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
        tokens[index], types[index] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in description.get("added_tokens") or []:
        tokens[added["id"]] = added["content"]
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    if not is_byte_level and (unknown := description["model"].get("unk_token")) in tokens:
        types[tokens.index(unknown)] = TokenType.UNKNOWN
    return tokens, types


def _add_byte_level(
    writer: GGUFWriter, steps: list[Step], merges: list[list[str]], ignores_merges: bool
) -> list[str]:
    patterns, notices = [], []
    for step in steps:
        match step:
            case {"type": "NFC"}:
                notices.append("llama.cpp does not normalise text: give it composed accents (NFC)")
            case {"type": "ByteLevel"} if not step.get("add_prefix_space"):
                patterns += [_GPT2] if step.get("use_regex", True) else []
            case {"type": "Digits", "individual_digits": True}:
                patterns.append(r"\p{N}")
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}:
                patterns.append(pattern)
            case _:
                raise _refuse_step(step)
    if not (name := PRE_TOKENIZERS.get((tuple(patterns), ignores_merges))):
        shown = excerpt(" then ".join(patterns), 200) or "none"
        raise unreproducible(f"its pre-tokenizer ({shown}, with ignore_merges={ignores_merges})")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    return notices


def _add_pieces(
    writer: GGUFWriter,
    steps: list[Step],
    merges: list[list[str]],
    tokens: list[str],
    types: list[TokenType],
    is_chat: bool,
) -> list[str]:
    """Add a vocabulary in SentencePiece's style, where a score for each token orders the merges."""
    prefix, marks_spaces = "never", False
    for step in steps:
        match step:
            case {"type": "Prepend", "prepend": "▁"}:
                prefix = "always"
            case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
                marks_spaces = True
            case {"type": "Metaspace", "replacement": "▁", "split": False}:
                prefix, marks_spaces = step.get("prepend_scheme", "always"), True
            case _:
                raise _refuse_step(step)
    if not marks_spaces or types.count(TokenType.BYTE) != 256:
        raise unreproducible("its tokenizer, which is not byte-level and has no byte fallback")
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
    # llama.cpp puts a space both at the start and after each special token, or at neither. A chat
    # starts with a special token and has many, while plain text has none.
    writer.add_add_space_prefix(prefix == "always" or (prefix == "first" and not is_chat))
    if prefix != "first":
        return []
    if is_chat:
        return ["llama.cpp tokenises chats as in training; start a plain prompt with a space"]
    return ["llama.cpp puts a space after each special token in a prompt, which training did not"]


def _add_special_tokens(writer: GGUFWriter, model: TrainedModel, types: list[TokenType]) -> None:
    tokenizer, ends = model.tokenizer, model.stop_tokens
    if len(tokenizer.start) > 1:
        raise unreproducible("its tokenizer, which puts several tokens before a text")
    adds_start = bool(tokenizer.start)
    start = tokenizer.start[0] if adds_start else tokenizer.bos
    if adds_start and model.is_chat:  # llama.cpp would put it before chats too
        adds_start = tokenizer.encode_chat([{"role": "user", "content": "a"}])[0] == start
    writer.add_add_bos_token(adds_start)
    writer.add_add_eos_token(False)
    # Without a start token, llama.cpp would take an ordinary token for one.
    for token in [start] if start is not None else ends[:1]:
        writer.add_bos_token_id(token)
    setters = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(setters, ends, strict=False):
        add(token)
    if TokenType.UNKNOWN in types:
        writer.add_unk_token_id(types.index(TokenType.UNKNOWN))
    if tokenizer.template:
        writer.add_chat_template(tokenizer.template)
