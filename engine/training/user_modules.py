"""Imports a user's code from the copy that the run recorded, under the original file names.

Editing or deleting the files therefore changes nothing, while tracebacks still name the user's
lines, and `__file__` still leads to the data beside them.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from gputui.engine.files import text_to_path
from gputui.engine.io.user_code import Code


class _RecordedImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds and executes modules whose source is in memory."""

    def __init__(self) -> None:
        self.sources: dict[Path, str] = {}
        self.roots: list[Path] = []
        self.modules: dict[Path, ModuleType] = {}

    def use(self, code: Code) -> None:
        """Serves `code` from now on, and forgets the modules of any different code."""
        sources = {text_to_path(file): source for file, source in code.items()}
        if sources != self.sources:
            for name, module in list(sys.modules.items()):
                if module in self.modules.values():
                    del sys.modules[name]
            self.sources, self.roots, self.modules = sources, [], {}
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for folder in self.roots if path is None else map(Path, path):
            package_folder = folder / name.rpartition(".")[2]
            if package_folder / "__init__.py" in self.sources:
                return self.module_spec(name, package_folder / "__init__.py", package_folder)
            if (file := package_folder.with_name(f"{package_folder.name}.py")) in self.sources:
                return self.module_spec(name, file)
            # A folder with no __init__.py yields to an installed package, as it does in Python.
            if any(package_folder in file.parents for file in self.sources):
                installed = importlib.machinery.PathFinder.find_spec(name, path)
                if not (installed and installed.origin):
                    return self.module_spec(name, package_folder / "__init__.py", package_folder)
        return None

    def module_spec(
        self, name: str, file: Path, package: Path | None = None
    ) -> importlib.machinery.ModuleSpec:
        module_spec = importlib.machinery.ModuleSpec(name, self, origin=str(file))
        module_spec.has_location = True
        module_spec.submodule_search_locations = [str(package)] if package else None
        return module_spec

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        source = self.sources.get(Path(file), "")
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        self.modules[Path(file)] = module


_importer = _RecordedImporter()


def load(file: str, code: Code) -> ModuleType:
    """Returns the module of one recorded file, executing it on the first call."""
    _importer.use(code)
    path = text_to_path(file)
    if path not in _importer.modules:
        _importer.roots.insert(0, path.parent)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for imports that parsing cannot see
        name = path.stem
        while name in sys.modules:
            name += "_"
        module = sys.modules[name] = importlib.util.module_from_spec(
            _importer.module_spec(name, path)
        )
        _importer.exec_module(module)
    return _importer.modules[path]
