"""Failures that a user can act on. Each is one message, and maps to an exit code."""

from collections.abc import Iterator
from contextlib import contextmanager


class GputuiError(Exception):
    """Something failed, and the message says what."""

    exit_code = 1


class InputError(GputuiError):
    """Bad input, or a refused command. Nothing was changed."""

    exit_code = 2


class NoAnswer(GputuiError):
    """The worker did not answer in time."""

    exit_code = 4


def describe_os_error(error: OSError) -> str:
    """An operating system error in plain words, with its file where it has one."""
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


@contextmanager
def wrap_os_errors(failure: str) -> Iterator[None]:
    """Turn an operating system error into a refusal that starts with `failure`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {describe_os_error(error)}") from None
