"""Finds the field that holds the text in a corpus's records.

This imports Arrow, which is slow to load, so it is imported only when such a file is read.
"""

import re

import pyarrow as pa

from gputui.engine.errors import InputError
from gputui.engine.io.corpus_files import TEXT_FIELDS
from gputui.engine.io.records.record_file import ArrowArray, RecordFile, is_list
from gputui.engine.text import listing

CHAT_FIELDS = ("messages", "conversations", "conversation")

_COLUMN_NAME = re.compile(r"[A-Za-z_][\w.-]{0,39}( [\w-]{1,20}){0,2}", re.ASCII)
_TWO_WORDS = re.compile(r"[^\W\d]\S*\s+[^\W\d]")


class NoTextField(InputError):
    """A file's records have no field that is known to hold the text."""


def is_header(field: str, row: list[str]) -> bool:
    """Tells whether a CSV file's first row names its columns. `field` is `data.field`."""
    names = [cell.casefold() for cell in row if cell]
    if any(name in (field.casefold(), *TEXT_FIELDS) and not name.isdigit() for name in names):
        return True
    return all(map(_COLUMN_NAME.fullmatch, names))


def text_field(file: RecordFile, requested: str) -> int:
    """Returns the field that `data.field` names, or else the obvious one."""
    if requested:
        try:
            field = file.find(requested, "data.field")
        except InputError as error:
            raise NoTextField(str(error)) from None
        _refuse_chats(file, [field])
        return field
    names = [name.casefold() for name in file.names]
    if names.count("text") == 1:
        return names.index("text")
    _refuse_chats(file, list(range(len(names))))
    strings = [i for i, column in enumerate(file.sample.columns) if _is_string(column)]
    named = [i for i in strings if names[i] in TEXT_FIELDS]
    likely = named or [i for i in strings if len(names) == 1 or _is_prose(file.sample.texts(i))]
    if len(likely) != 1:
        raise NoTextField(
            f"{file.path} has no obvious field of text: set data.field to one of "
            f"{listing(file.names, 20) or 'its fields'}, "
            "or data.format=bytes to train on the file as it is"
        )
    return likely[0]


def _refuse_chats(file: RecordFile, fields: list[int]) -> None:
    for field in fields:
        name = file.names[field]
        if name.casefold() in CHAT_FIELDS and is_list(file.sample.columns[field].type):
            raise NoTextField(
                f"{file.path} holds chats: '{name}' is a list of turns, and a corpus needs one "
                "text in each record. Add --base MODEL to fine-tune a model on them, join each "
                "chat into a text, or set data.field to a field that has one "
                f"(the fields are {listing(file.names, 20)})"
            )


def _is_string(column: ArrowArray) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def _is_prose(column: ArrowArray) -> bool:
    """Tells sentences from ids, labels, dates and URLs. Some scripts put no space between words."""
    values = [value[:200] for value in column.to_pylist()[:100] if value]
    wordy = sum(bool(_TWO_WORDS.search(value)) or not value.isascii() for value in values)
    return 2 * wordy > len(values)
