"""Adds the keys of all other tasks, at their defaults, to a task's config class.

A task declares and accepts only its own keys. But run folders store every key, and hooks and
`Run.config()` may read any key of any run, so the config objects in use have them all.
"""

from collections import defaultdict
from functools import cache
from typing import Any, TypeVar

import msgspec

from gputui.engine import tasks
from gputui.engine.config.schema import Section

_Section = TypeVar("_Section", bound=Section)


def with_all_keys(config_type: type[_Section]) -> type[_Section]:
    """Return the subclass of `config_type` that has every task's keys."""
    config_types: list[Any] = [config_type, *(task.config_type for task in tasks.every())]
    extended: type[_Section] = _extend(*config_types)
    return extended


@cache
def _extend(section: Any, *others: Any) -> Any:
    own_types = {field.name: field.type for field in msgspec.structs.fields(section)}
    other_fields = defaultdict(list)
    for other in others:
        for field in msgspec.structs.fields(other):
            other_fields[field.name].append(field)

    added: list[Any] = []
    for name, fields in other_fields.items():
        first = fields[0]
        if isinstance(first.type, type):  # a section, and not a key
            inner = _extend(own_types.get(name, first.type), *(field.type for field in fields))
            if inner is not own_types.get(name):
                added.append((name, inner, msgspec.field(default_factory=inner)))
        elif name not in own_types:
            default = first.default_factory() if callable(first.default_factory) else first.default
            added.append((name, first.type, default))
    if not added:
        return section
    return msgspec.defstruct(
        section.__name__, added, bases=(section,), module=section.__module__, frozen=True
    )
