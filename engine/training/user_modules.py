"""Importing a user's code from the run's record of it, under the files' own names.

So editing or deleting the files changes nothing, tracebacks name the user's own lines, and
`__file__` still leads to the data beside them.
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


class _Record(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.sources: dict[Path, str] = {}
        self.roots: list[Path] = []
        self.modules: dict[Path, ModuleType] = {}

    def use(self, code: Code) -> None:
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
            place = folder / name.rpartition(".")[2]
            if place / "__init__.py" in self.sources:
                return self.module_spec(name, place / "__init__.py", place)
            if (file := place.with_name(f"{place.name}.py")) in self.sources:
                return self.module_spec(name, file)
            # A folder with no __init__.py yields to an installed package, as it does in Python.
            if any(place in file.parents for file in self.sources):
                installed = importlib.machinery.PathFinder.find_spec(name, path)
                if not (installed and installed.origin):
                    return self.module_spec(name, place / "__init__.py", place)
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


_record = _Record()


def load(file: str, code: Code) -> ModuleType:
    """The module of one recorded file. It is executed once."""
    _record.use(code)
    path = text_to_path(file)
    if path not in _record.modules:
        _record.roots.insert(0, path.parent)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for imports that parsing cannot see
        name = path.stem
        while name in sys.modules:
            name += "_"
        module = sys.modules[name] = importlib.util.module_from_spec(
            _record.module_spec(name, path)
        )
        _record.exec_module(module)
    return _record.modules[path]
