"""Works on the arrays of a batch, whose fields may also be dicts of arrays, or None."""

from collections.abc import Callable
from typing import Any


def map_arrays(function: Callable[[Any], Any], nested: Any) -> Any:
    """Applies `function` to each array in tuples, lists and dicts. None stays as it is."""
    if isinstance(nested, dict):
        return {name: map_arrays(function, each) for name, each in nested.items()}
    if isinstance(nested, tuple | list):
        make = getattr(nested, "_make", type(nested))
        return make(map_arrays(function, each) for each in nested)
    return None if nested is None else function(nested)


def flatten_arrays(nested: Any) -> list[Any]:
    """Lists the arrays in the order in which `map_arrays` visits them."""
    arrays: list[Any] = []
    map_arrays(arrays.append, nested)
    return arrays


def flatten_batch(batch: Any) -> dict[str, Any]:
    """Names each array of a batch by its field, or as `field/name` if the field is a dict."""
    arrays: dict[str, Any] = {}
    for field, value in batch._asdict().items():
        if isinstance(value, dict):
            arrays |= {f"{field}/{name}": array for name, array in value.items()}
        elif value is not None:
            arrays[field] = value
    return arrays


def unflatten_field(arrays: dict[str, Any], field: str) -> Any:
    """Returns a field's array, dict or None, from arrays named as `flatten_batch` names them."""
    if field in arrays:
        return arrays[field]
    prefix = f"{field}/"
    return {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)} or None
