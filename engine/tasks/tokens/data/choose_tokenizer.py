"""Settles a new run's base and tokenizer: the base's own, a named one, or one that is learned."""

from gputui.engine.config.keys import Values
from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.tasks.tokens import base as bases
from gputui.engine.tasks.tokens import bpe, tokenizer_files
from gputui.engine.tasks.tokens.base import Base
from gputui.engine.tasks.tokens.config import TokenTokenizerConfig
from gputui.engine.tasks.tokens.data.reader import SetReader
from gputui.engine.tasks.tokens.data.writer import is_pretokenised
from gputui.engine.tasks.tokens.tokenizer import StoredTokenizer

BaseAndTokenizer = tuple[Base | None, StoredTokenizer]


def choose(
    values: Values, corpus: SetReader, inherited: BaseAndTokenizer | None
) -> BaseAndTokenizer:
    """`inherited` is what the run of `model.init_from` has, which its weights are bound to."""
    if inherited:
        _refuse_changes(values, *inherited)
    base, tokenizer = inherited or _new(values, corpus)
    if (file := values.get("tokenizer.template")) and file != tokenizer.template_file:
        tokenizer = tokenizer_files.with_template(tokenizer, file)
    return base, tokenizer


def _new(values: Values, corpus: SetReader) -> BaseAndTokenizer:
    base_name, name = values.get("model.base"), values.get("tokenizer.name")
    if base_name and name not in (None, base_name):
        raise InputError(
            "tokenizer.name cannot be set with a base, whose weights fit only its own tokenizer"
        )
    # Another run's config.toml has the default size, whatever its tokenizer.
    unset = TokenTokenizerConfig().size
    if values.get("tokenizer.size", unset) != unset and (base_name or name not in (None, "bpe")):
        raise InputError("tokenizer.size has no use unless tokenizer.name is bpe")
    if not base_name:
        if name in (None, "bpe"):
            return None, _learn(corpus, values.get("tokenizer.size"))
        return None, tokenizer_files.read_named(str(name), corpus.on_progress)
    base, folder = bases.prepare(base_name, corpus.on_progress)
    tokenizer = tokenizer_files.read(folder / "tokenizer.json", base_name, base.stop_tokens)
    if tokenizer.size > base.architecture.vocabulary:
        raise InputError(
            f"the tokenizer of {base_name} has {tokenizer.size:,} tokens, "
            f"and the model has embeddings for only {base.architecture.vocabulary:,}"
        )
    return base, tokenizer


def _learn(corpus: SetReader, size: int | None) -> StoredTokenizer:
    if is_pretokenised(corpus):
        raise InputError(
            "a .bin file holds token ids, and no text to learn a vocabulary from: set "
            "tokenizer.name to the tokenizer that made it, such as openai-community/gpt2"
        )
    stamp = corpus.stamp("bpe 1", size)
    cached = cache.recall(stamp, StoredTokenizer) if stamp else None
    if cached and cache.renew(cached.stored):
        return cached
    definition = bpe.learn(corpus.sample_texts(), size or bpe.size_for(corpus.size), corpus.report)
    special = dict.fromkeys(("bos_token", "eos_token"), bpe.END_TOKEN)
    learned = tokenizer_files.store(definition, "bpe", special)
    if stamp:
        cache.remember(stamp, learned, learned.definition)
    return learned


def _refuse_changes(values: Values, base: Base | None, tokenizer: StoredTokenizer) -> None:
    base_names = (tokenizer.name, base.name, f"{base.name}@{base.revision}") if base else ("",)
    kept = {"model.base": base_names, "tokenizer.name": (tokenizer.name, "bytes")}
    for key, allowed in kept.items():
        if values.get(key) and values[key] not in allowed:
            raise InputError(
                f"{key} cannot be {values[key]}: the weights of model.init_from were trained "
                f"with {allowed[0] or 'no base'}, which this run keeps"
            )
