"""Records the source of a user's model and hooks, and of the files beside them that they import.

Nothing is executed here. Imports are found by parsing.
"""

import ast
import contextlib
import difflib
import importlib.util
import os
import re
import shutil
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputui.engine.errors import InputError, describe_os_error
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.text import format_bytes

Code = dict[str, str]
"""Maps each file's absolute path to its source text."""

HOOKS = (
    *("before_training", "after_training", "before_pass", "after_pass"),
    *("before_batch", "after_forward", "after_batch"),
)
MAX_BYTES = 4 * 2**20


def record(
    model: tuple[str, str] | None,
    hooks: Sequence[str],
    before: Code | None = None,
    *,
    same_model: bool = False,
) -> Code:
    """Read the model's and the hooks' files. One that is gone stays as it was recorded `before`.

    With `same_model`, the model's files stay as recorded too. Raises InputError for any mistake
    that shows without running the code.
    """
    code: Code = {}
    if model:
        file, function = model
        source = _add_with_imports(text_to_path(file), code, before or {}, keep=same_model)
        if not re.search(rf"\b{function}\b|import \*", source):
            raise InputError(f"{text_to_path(file)} has no function named {function}")
    for file in hooks:
        _check_hooks(text_to_path(file), _add_with_imports(text_to_path(file), code, before or {}))
    return code


def enter_code_folder(code: Code) -> None:
    """Change to the folder of the model or the hooks, so their relative paths work everywhere."""
    for file in list(code)[:1]:
        with contextlib.suppress(OSError):
            os.chdir(text_to_path(file).parent)


def edited_files(code: Code) -> list[str]:
    """Return the names of the files that still exist, and differ from the recorded source."""
    names = []
    for file, source in code.items():
        path = text_to_path(file)
        try:
            if path.is_file() and _read(path) != source:
                names.append(path.name)
        except InputError:
            names.append(path.name)
    return names


def write(code: Code, target: Path) -> None:
    """Write copies of the files for people to read, laid out as the originals are."""
    # A `..` left in a path would lead out of the target.
    paths = {Path(os.path.abspath(text_to_path(file))): source for file, source in code.items()}
    shutil.rmtree(target, ignore_errors=True)
    for path, source in paths.items():
        copy = target / path.relative_to(os.path.commonpath([other.parent for other in paths]))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(source, "utf-8")


def locate_error(error: BaseException, code: Code) -> str | None:
    """Describe an error in one line that starts with the place in the user's code.

    If the error did not pass through the user's code, this returns its last note, or None.
    """
    names = {str(text_to_path(file)) for file in code}
    # TensorFlow runs a graph long after tracing it, and quotes the stack that made the operation.
    locations = re.findall(r'File "([^"]+)", line (\d+), in (\S+)', str(error))
    frames = traceback.extract_tb(error.__traceback__)
    locations = [(f.filename, f.lineno, f.name) for f in frames] + locations
    user_locations = [location for location in locations if location[0] in names]
    if not user_locations:
        return next(reversed(getattr(error, "__notes__", [])), None)
    file, line, function = user_locations[-1]
    return f"{Path(file).name}, line {line}, in {function}: {summarise_error(error)}"


def summarise_error(error: BaseException) -> str:
    """Describe an error in one line, without the paragraphs that Keras and TensorFlow add."""
    text = str(error)
    if bold := re.search(r"\x1b\[1m(.+?)\x1b\[0m", text, re.DOTALL):
        text = bold[1]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines and lines[0].startswith("Graph execution error"):
        wrapping = ("Graph execution", "Detected at", "File ", "[[")
        lines = [line for line in lines if not line.startswith(wrapping)]
    return f"{type(error).__name__}: {' '.join(lines)[:300]}".removesuffix(": ")


def _add_with_imports(entry: Path, code: Code, before: Code, *, keep: bool = False) -> str:
    """Add a file to `code`, with all that it imports from its folder, and return its source."""
    pending = [entry]
    while pending:
        path = pending.pop()
        if path_to_text(path) in code:
            continue
        recorded = before.get(path_to_text(path))
        source = _read(path) if recorded is None or (path.exists() and not keep) else recorded
        code[path_to_text(path)] = source
        if sum(map(len, code.values())) > MAX_BYTES:
            raise InputError(
                f"{entry} and its imports are over {format_bytes(MAX_BYTES)}, the limit"
            )
        try:
            tree = ast.parse(source, str(path))
        except (SyntaxError, ValueError, RecursionError) as error:
            line = getattr(error, "lineno", None) or 1
            raise InputError(f"{path}, line {line}: {getattr(error, 'msg', error)}") from None
        candidates = candidate_imports(tree, path, entry.parent)
        pending += [file for file in candidates if file.is_file() or path_to_text(file) in before]
    return code[path_to_text(entry)]


def candidate_imports(tree: ast.AST, path: Path, root: Path) -> Iterator[Path]:
    """Yield the paths that a module's imports could refer to."""
    for node in ast.walk(tree):
        base, names = root, []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        for name in names:
            folder = base
            for part in filter(None, name.split(".")):
                folder /= part
                yield from (folder / "__init__.py", folder.with_name(f"{part}.py"))


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return importlib.util.decode_source(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot read {describe_os_error(error)}") from None
    except (SyntaxError, UnicodeError, LookupError):
        raise InputError(f"{path} is not Python source in UTF-8") from None


def _check_hooks(path: Path, source: str) -> None:
    if not re.search(rf"\b({'|'.join(HOOKS)})\b|import \*", source):
        raise InputError(f"{path} has no hook: define one of {', '.join(HOOKS)}")
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and node.name not in HOOKS:
            close = difflib.get_close_matches(node.name, HOOKS, n=1, cutoff=0.85)
            if close and len(re.findall(rf"\b{node.name}\b", source)) == 1:
                raise InputError(
                    f"{path}, line {node.lineno}: {node.name} is no hook; did you mean {close[0]}?"
                )
