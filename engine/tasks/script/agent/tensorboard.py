"""Tells the worker which TensorBoard event files this process writes.

PyTorch, Lightning and transformers all write them through this one class.
"""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

from .channel import EVENT_FILES, FOLDER_VARIABLE
from .session import session


def attach(module: Any) -> None:
    writer = module.EventFileWriter
    initialise, add_event = writer.__init__, writer.add_event

    @functools.wraps(initialise)
    def announcing_init(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        with contextlib.suppress(Exception):  # the worker also searches for the file
            _announce(self._file_name)

    @functools.wraps(add_event)
    def prompt_add_event(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = add_event(self, *args, **kwargs)
        # The gate must see a validation before the next step, and a thread writes the file.
        if session.is_held():
            with contextlib.suppress(Exception):  # the script's next call raises it again
                self.flush()
        return result

    writer.__init__, writer.add_event = announcing_init, prompt_add_event


def _announce(path: str) -> None:
    with open(os.path.join(os.environ[FOLDER_VARIABLE], EVENT_FILES), "ab", buffering=0) as file:
        file.write(os.fsencode(os.path.abspath(path)) + b"\0")
