"""`TokenData`: the record of a token run's base, tokenizer and prepared data."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.run_spec import RunSpec
from gputui.engine.sharding import check_split
from gputui.engine.tasks.tokens.architecture import Architecture, llama_shaped
from gputui.engine.tasks.tokens.base import Base
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.data import choose_tokenizer
from gputui.engine.tasks.tokens.data.batches import PreparedSet, steps_in
from gputui.engine.tasks.tokens.data.opened import OpenedData, RunRows
from gputui.engine.tasks.tokens.data.reader import SetReader
from gputui.engine.tasks.tokens.data.rows import all_rows, refuse_empty, split_rows
from gputui.engine.tasks.tokens.data.token_set import TokenSet
from gputui.engine.tasks.tokens.data.writer import prepare_set
from gputui.engine.tasks.tokens.tokenizer import StoredTokenizer, Tokenizer
from gputui.engine.training import text_files
from gputui.engine.training.text_config import TextDataConfig

_DEFAULT_TEMPLATE_NOTICE = (
    "the tokenizer has no chat template, so chats are written under plain User: and Assistant: "
    "headings; tokenizer.template sets another"
)


class TokenData(Struct, frozen=True, kw_only=True, tag="tokens", tag_field="task"):
    """A token run's prepared data. Without `valid`, a share of `train` is held out."""

    base: Base | None = None
    tokenizer: StoredTokenizer
    train: TokenSet
    valid: TokenSet | None = None
    sets: dict[str, TokenSet] = {}
    read_with: tuple[str, str] = ("auto", "")
    """The values of `data.format` and `data.field`, since a pipe cannot be read in another way."""

    @classmethod
    def prepare(
        cls,
        values: Values,
        on_progress: OnProgress | None = None,
        inherited: "TokenData | None" = None,
    ) -> "TokenData":
        """Prepare a new run's data. It keeps the base and the tokenizer of `inherited`."""
        data = keys.build_from(TokenConfig, {"data.format": "auto"} | values, "data.").data
        keys.build_from(TokenConfig, values, "tokenizer.")
        if not data.train:
            raise InputError("no examples given: name a file of text or records, or a folder")
        kept = (inherited.base, replace(inherited.tokenizer, notices=())) if inherited else None
        with (
            wrap_os_errors("cannot prepare the data"),
            _reader(data.train, data, on_progress, text_files.eval_paths(data)) as corpus,
        ):
            base, tokenizer = choose_tokenizer.choose(values, corpus, kept)
            opened = tokenizer.open(cache.folder())
            first = cls(base=base, tokenizer=tokenizer, train=prepare_set(corpus, opened))
            return first._with_sets(first.train, data, opened, on_progress)

    def reread(self, config: TokenConfig, on_progress: OnProgress) -> "TokenData":
        """Read the user's files again, with the same tokenizer."""
        data, tokenizer = config.data, self.tokenizer.open(cache.folder())
        leave_out = text_files.eval_paths(data)
        train = self._read(data.train, self.train, data, tokenizer, on_progress, leave_out)
        return self._with_sets(train, data, tokenizer, on_progress)

    def prepare_scored(
        self, files: Sequence[Path], data: TextDataConfig, on_progress: OnProgress | None = None
    ) -> PreparedSet:
        """Tokenise files for `evaluate`."""
        tokenizer = self.tokenizer.open(cache.folder())
        tokens = self._read([*map(path_to_text, files)], None, data, tokenizer, on_progress)
        return PreparedSet(tokens, self.tokenizer)

    def _with_sets(
        self,
        train: TokenSet,
        data: TextDataConfig,
        tokenizer: Tokenizer,
        on_progress: OnProgress | None,
    ) -> "TokenData":
        def read(files: Sequence[str], old: TokenSet | None) -> TokenSet:
            return self._read(files, old, data, tokenizer, on_progress)

        result = replace(
            self,
            train=train,
            valid=read(data.valid, self.valid) if data.valid else None,
            sets={name: read(files, self.sets.get(name)) for name, files in data.sets.items()},
            read_with=(data.format, data.field),
        )
        text_files.refuse_unused_field(data.field, any(each.fields for each in result.all_sets))
        record = self.tokenizer
        if not record.template and any(each.chats for each in result.all_sets):
            notices = tuple(dict.fromkeys([*record.notices, _DEFAULT_TEMPLATE_NOTICE]))
            # Only a model that is trained on the default template is exported with it.
            template = tokenizer.template_or_default if train.chats else None
            record = replace(record, template=template, notices=notices)
        return replace(result, tokenizer=record)

    def _read(
        self,
        files: Sequence[str],
        old: TokenSet | None,
        data: TextDataConfig,
        tokenizer: Tokenizer,
        on_progress: OnProgress | None,
        leave_out: Sequence[Path] = (),
    ) -> TokenSet:
        paths, changed = [*map(text_to_path, files)], self.read_with != (data.format, data.field)
        if old and text_files.is_spent_pipe(old.files[0], paths, reading_changed=changed):
            return old
        with (
            wrap_os_errors("cannot prepare the data"),
            _reader(files, data, on_progress, leave_out) as reader,
        ):
            return prepare_set(reader, tokenizer)

    @property
    def all_sets(self) -> list[TokenSet]:
        return [self.train, *([self.valid] if self.valid else []), *self.sets.values()]

    @property
    def stored(self) -> list[StoredFile]:
        """A start shows the notices of these files, so the tokenizer's go with its definition."""
        definition = replace(self.tokenizer.definition, notices=self.tokenizer.notices)
        files = [file for each in self.all_sets for file in each.files]
        return [
            *files,
            definition,
            self.tokenizer.settings,
            *(self.base.stored if self.base else ()),
        ]

    @property
    def is_chat(self) -> bool:
        return self.train.chats > 0

    @property
    def sized_values(self) -> Values:
        """The defaults that preparation has settled, for the run's config to show."""
        values: Values = {"data.format": self.read_with[0], "tokenizer.name": self.tokenizer.name}
        if self.tokenizer.name == "bpe":
            values["tokenizer.size"] = max(self.tokenizer.size, 260)
        return values

    def architecture(self, config: TokenConfig) -> Architecture:
        if self.base:
            return self.base.architecture
        return llama_shaped(
            vocabulary=self.tokenizer.size,
            width=config.model.width,
            layers=config.model.layers,
            heads=config.model.heads,
            max_positions=config.train.seq_length,
        )

    def rows(self, config: TokenConfig, folder: Path | None = None) -> RunRows:
        """Lay out each set, from a run's folder of data or else from the cache."""
        folder, length = folder or cache.folder(), config.train.seq_length
        train, held_out = split_rows(self.train.open(folder), length, config.valid.fraction)
        valid = held_out if config.valid.fraction else None
        return RunRows(
            train,
            all_rows(self.valid.open(folder), length) if self.valid else valid,
            {name: all_rows(each.open(folder), length) for name, each in self.sets.items()},
        )

    def updates(self, config: TokenConfig) -> int:
        """Return the steps in an epoch."""
        return steps_in(self.rows(config).train, config.train.batch_size)

    def scored_batches(self, config: TokenConfig) -> list[int]:
        """Return the batches of validation, if there is any, and of each named set."""
        _, valid, sets = self.rows(config)
        scored = [rows for rows in (valid, *sets.values()) if rows is not None]
        return [steps_in(rows, config.train.batch_size) for rows in scored]

    def check_length(self, length: int) -> None:
        if self.base and length > (limit := self.base.architecture.max_positions):
            raise InputError(
                f"train.seq_length={length} is more than the {limit:,} positions that the base has"
            )

    def check(self, config: TokenConfig, towers: int = 1) -> None:
        """Refuse a set with nothing to learn from or to score, and a batch too small to split."""
        check_split(config.train.batch_size, towers)
        self.check_length(config.train.seq_length)
        files = [file for each in self.all_sets for file in each.files if not file.in_place]
        if not all((cache.folder() / file.file_name).exists() for file in files):
            return  # only the run's folder has them now, and they were checked when it was made
        train, valid, sets = self.rows(config)
        refuse_empty(train, "the training data")
        if valid is not None:
            advice = "Add data, raise valid.fraction, or set it to 0 for no validation"
            refuse_empty(valid, "the validation data", "" if self.valid else advice)
        for name, rows in sets.items():
            refuse_empty(rows, f"data.sets.{name}")

    def training_key(self, config: TokenConfig) -> str:
        """Return a key that changes when the same batch index would mean other tokens."""
        shape = f"{config.train.batch_size}x{config.train.seq_length}"
        return f"{_digests(self.train)} {shape} {config.valid.fraction} {config.seed}"

    def validation_key(self, config: TokenConfig) -> str:
        """Return a key that changes when validation losses stop being comparable."""
        share = "" if self.valid else config.valid.fraction
        limit = config.valid.batches * config.train.batch_size
        return f"{_digests(self.valid or self.train)} {share} {config.train.seq_length} {limit}"

    def open(self, config: TokenConfig, data_folder: Path) -> OpenedData:
        return OpenedData(self.rows(config, data_folder), self.tokenizer.open(data_folder), config)


def _reader(
    files: Sequence[str],
    data: TextDataConfig,
    on_progress: OnProgress | None,
    leave_out: Sequence[Path],
) -> SetReader:
    paths, reading = [*map(text_to_path, files)], text_files.reading_of(data)
    return SetReader(paths, leave_out, reading, on_progress or (lambda done, total: None))


def _digests(tokens: TokenSet) -> str:
    return cache.stamp((), [file.digest for file in tokens.files])


TokenRun = RunSpec[TokenConfig, TokenData]
