"""Attaches the agent to each framework, once the script itself has imported that framework."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

INTEGRATIONS = {
    "torch": "pytorch",
    "keras": "keras",
    "tf_keras": "keras",
    "torch._dynamo": "pytorch_hooks",
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    "transformers.trainer": "trainer",
    "tensorboard.summary.writer.event_file_writer": "tensorboard",
}
"""For each module to wait for: the module of this package whose `attach` is then given it."""


def attach_on_import() -> None:
    """Watch the imports of this process from now on."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Finds modules through the other finders, and has those of interest attached once loaded."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in INTEGRATIONS:
            return None
        for finder in sys.meta_path:
            if not isinstance(finder, _Finder) and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec:
                    spec.loader = spec.loader and _AttachingLoader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _AttachingLoader:
    """Stands in for a module's own loader, until the module is executed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if module.__spec__:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        try:
            from .session import session

            integration = importlib.import_module(f".{INTEGRATIONS[name]}", __package__)
            session.shield(integration.attach)(module)
        except Exception as error:
            print(f"gputui cannot watch {name}: {error!r}", file=sys.stderr)
