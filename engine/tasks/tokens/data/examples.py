"""Finds the fields of a file's records, and turns each record into an example."""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.chat import Chat
from gputui.engine.tasks.tokens.chat_turns import Message
from gputui.engine.text import excerpt, listing

if TYPE_CHECKING:
    from gputui.engine.io.records.record_file import RecordFile


class Passage(NamedTuple):
    """A part of a file of plain text."""

    text: str
    is_first: bool


class Completion(NamedTuple):
    """A prompt and its completion, which are joined with no template."""

    prompt: str
    completion: str


Example = Passage | str | Completion | Chat
"""A plain string is a document."""


class Layout(NamedTuple):
    """What a file's records hold, and which field has each part of that."""

    kind: Literal["text", "messages", "prompt", "instruction"]
    fields: dict[str, str]


_PAIRS: tuple[tuple[Literal["prompt", "instruction"], tuple[str, ...]], ...] = (
    ("prompt", ("completion", "response")),
    ("instruction", ("output", "response")),
)
_QUESTIONS = ("prompt", "instruction", "question", "query", "input")
_ANSWERS = ("completion", "response", "output", "answer", "target")
"""Records that pair these in another way than `_PAIRS` would be trained on one side alone."""
_CHAT_EXTRAS = ("system", "tools", "chat_template_kwargs")
_MESSAGES_AS_JSON = re.compile(r'\[\s*\{\s*"(role|content)"\s*:')
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
_KNOWN_ROLES = ("system", "user", "assistant", "tool", "developer", "ipython", "function")


def find_layout(file: "RecordFile", requested: str) -> Layout:
    """Recognise a file's records by the names of their fields. `requested` is `data.field`."""
    from gputui.engine.io.records.record_file import is_list
    from gputui.engine.io.records.text_field import CHAT_FIELDS, NoTextField, text_field

    names = {name.casefold(): name for name in file.names}
    extras = {part: names.get(part, part) for part in _CHAT_EXTRAS}
    chats = [names[name] for name in CHAT_FIELDS if name in names]
    if requested:
        listed = zip(file.names, file.sample.columns, strict=True)
        chats += [name for name, column in listed if is_list(column.type)]
        chats = [name for name in chats if name.casefold() == requested.casefold()]
    if chats:
        return Layout("messages", {"messages": chats[0], **extras})
    for kind, answers in () if requested else _PAIRS:
        if kind in names and (answer := next(filter(None, map(names.get, answers)), None)):
            fields = {"prompt": names[kind], "answer": answer}
            context = names.get("input") or names.get("context", "input")
            return Layout(kind, fields | ({"input": context} if kind != "prompt" else {}) | extras)
    pair = [next(filter(None, map(names.get, side)), None) for side in (_QUESTIONS, _ANSWERS)]
    if all(pair) and not requested and "text" not in names:
        raise NoTextField(
            f"{file.path} seems to pair '{pair[0]}' with '{pair[1]}'. Rename them instruction and "
            "output for a chat, or prompt and completion for plain text, or set data.field to "
            "train on one field alone"
        )
    return Layout("text", {"text": file.names[text_field(file, requested)]})


def read_records(file: "RecordFile", layout: Layout) -> Iterator[tuple[Example, int, float]]:
    """Yield each record's example, its line or row, and the share of the file read so far."""
    for record, number, done, unit in _records(file, layout):
        try:
            yield _example(layout, record), number, done
        except ValueError as error:
            raise InputError(f"{file.path}, {unit} {number}: {error}") from None


def _records(file: "RecordFile", layout: Layout) -> Iterator[tuple[Any, int, float, str]]:
    from gputui.engine.io.records import json_values
    from gputui.engine.io.records.json_file import JsonFile

    if isinstance(file, JsonFile) and layout.kind != "text":
        # Arrow would give every message the keys of all the others, and tool calls too.
        for values in json_values.all_values(file.source):
            for record, line in zip(values.values, values.lines, strict=True):
                yield record, line, values.done, "line"
        return
    names = [name for name in layout.fields.values() if name in file.names]
    for batch in file.batches([file.names.index(name) for name in names]):
        columns = [batch.texts(0)] if layout.kind == "text" else batch.columns
        rows = zip(*(column.to_pylist() for column in columns), strict=True)
        for row, number in zip(rows, batch.numbers, strict=True):
            yield _without_nulls(dict(zip(names, row, strict=True))), number, batch.done, batch.unit


def _example(layout: Layout, record: Any) -> Example:
    if not isinstance(record, dict):
        raise ValueError("it is not an object, as the first record is")
    parts = {part: record.get(name) for part, name in layout.fields.items()}
    if layout.kind == "text":
        return parts["text"] or ""
    for part in ("messages", "prompt", "answer"):
        if part in parts and parts[part] is None:
            raise ValueError(f"it has no '{layout.fields[part]}'")
    system = _turns(parts["system"], "system") if parts["system"] else []
    if layout.kind == "messages":
        messages = _messages(_parsed(parts["messages"], layout.fields["messages"]))
        has_system = messages and messages[0]["role"] == "system"
        return Chat(messages if has_system else system + messages, _variables(parts))
    prompt, answer = parts["prompt"], parts["answer"]
    if isinstance(prompt, str) and _MESSAGES_AS_JSON.match(prompt) and layout.kind == "prompt":
        prompt = _parsed(prompt, layout.fields["prompt"])
        answer = (
            _parsed(answer, layout.fields["answer"])
            if _MESSAGES_AS_JSON.match(str(answer))
            else answer
        )
    if layout.kind == "instruction":
        prompt = "\n\n".join(_text(part) for part in (prompt, parts["input"]) if part)
    elif not (system or isinstance(prompt, list) or isinstance(answer, list)):
        return Completion(_text(prompt), _text(answer))
    before = system + _turns(prompt, "user")
    return Chat(before + _turns(answer, "assistant"), _variables(parts), len(before))


def _variables(parts: dict[str, Any]) -> dict[str, Any]:
    variables = _parsed(parts["chat_template_kwargs"] or {}, "chat_template_kwargs")
    if not isinstance(variables, dict):
        raise ValueError("'chat_template_kwargs' is not an object")
    tools = _parsed(parts["tools"] or None, "tools")
    return variables | {"tools": tools} if tools else variables


def _turns(value: Any, role: str) -> list[Message]:
    is_list = isinstance(value, list)
    return _messages(value) if is_list else [{"role": role, "content": _text(value)}]


def _messages(turns: Any) -> list[Message]:
    if not isinstance(turns, list):
        raise ValueError("its messages are not a list")
    messages = []
    for number, turn in enumerate(turns, 1):
        if not isinstance(turn, dict):
            raise ValueError(f"message {number} is not an object with a role and content")
        message = {key: value for key, value in turn.items() if value is not None}
        role = str(message.pop("role", None) or message.pop("from", "")).strip().lower()
        role = _ROLES.get(role, role)
        if role not in _KNOWN_ROLES:
            found = f"the role '{excerpt(role)}'" if role else "no role"
            raise ValueError(f"message {number} has {found}; the roles are {listing(_KNOWN_ROLES)}")
        content = message.pop("content" if "content" in message else "value", None)
        if content is None and not message.get("tool_calls"):
            raise ValueError(f"message {number} has no content")
        messages.append({"role": role, "content": _content(content, number), **message})
    return messages


def _content(content: Any, number: int) -> str:
    """Return a message's text, which OpenAI's format may give as a list of parts."""
    if not isinstance(content, list):
        return "" if content is None else _text(content)
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError(f"message {number} has a part that is not text")
    return "".join(part["text"] for part in content)


def _text(value: Any) -> str:
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"it has {excerpt(str(value))} where text belongs")
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _parsed(value: Any, name: str) -> Any:
    """CSV files, and many datasets, hold lists as JSON in a string."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(f"'{name}' is text that is not JSON: {excerpt(value)}") from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object every key that any of them has."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
