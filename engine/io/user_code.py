"""Recording a user's model and hooks, with the files beside them that they import.

Nothing is executed here: imports are found by parsing.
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
"""Source text by absolute path."""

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
    """The files as they are now, or as recorded `before` where they are gone.

    With `same_model`, the model's stay as recorded. Raises InputError for whatever shows
    without running them.
    """
    code: Code = {}
    if model:
        file, function = model
        source = _follow(text_to_path(file), code, before or {}, keep=same_model)
        if not re.search(rf"\b{function}\b|import \*", source):
            raise InputError(f"{text_to_path(file)} has no function named {function}")
    for file in hooks:
        _check_hooks(text_to_path(file), _follow(text_to_path(file), code, before or {}))
    return code


def enter_code_folder(code: Code) -> None:
    """Make relative paths start beside the model, or the hooks, in every process that runs them."""
    for file in list(code)[:1]:
        with contextlib.suppress(OSError):
            os.chdir(text_to_path(file).parent)


def edited_files(code: Code) -> list[str]:
    """The names of the files that are still there, and no longer as recorded."""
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
    """Copies for people to read, laid out as the originals are."""
    # A `..` left in a path would lead out of the target.
    paths = {Path(os.path.abspath(text_to_path(file))): source for file, source in code.items()}
    shutil.rmtree(target, ignore_errors=True)
    for path, source in paths.items():
        copy = target / path.relative_to(os.path.commonpath([own.parent for own in paths]))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(source, "utf-8")


def locate_error(error: BaseException, code: Code) -> str | None:
    """An error in one line that starts with the user's own, if it passed through their code.

    Otherwise it is the note that the error was given on the way, if any.
    """
    names = {str(text_to_path(file)) for file in code}
    # TensorFlow runs a graph long after tracing it, and quotes the stack that made the operation.
    places = re.findall(r'File "([^"]+)", line (\d+), in (\S+)', str(error))
    frames = traceback.extract_tb(error.__traceback__)
    places = [(f.filename, f.lineno, f.name) for f in frames] + places
    own = [place for place in places if place[0] in names]
    if not own:
        return next(reversed(getattr(error, "__notes__", [])), None)
    file, line, function = own[-1]
    return f"{Path(file).name}, line {line}, in {function}: {summarise_error(error)}"


def summarise_error(error: BaseException) -> str:
    """Keras and TensorFlow wrap the cause in several paragraphs."""
    text = str(error)
    if bold := re.search(r"\x1b\[1m(.+?)\x1b\[0m", text, re.DOTALL):
        text = bold[1]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines and lines[0].startswith("Graph execution error"):
        wrapping = ("Graph execution", "Detected at", "File ", "[[")
        lines = [line for line in lines if not line.startswith(wrapping)]
    return f"{type(error).__name__}: {' '.join(lines)[:300]}".removesuffix(": ")


def _follow(entry: Path, code: Code, before: Code, *, keep: bool = False) -> str:
    """Add a file and all that it imports from its folder. Returns its own source."""
    waiting = [entry]
    while waiting:
        path = waiting.pop()
        if path_to_text(path) in code:
            continue
        kept = before.get(path_to_text(path))
        source = _read(path) if kept is None or (path.exists() and not keep) else kept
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
        named = _imported(tree, path, entry.parent)
        waiting += [file for file in named if file.is_file() or path_to_text(file) in before]
    return code[path_to_text(entry)]


def _imported(tree: ast.AST, path: Path, root: Path) -> Iterator[Path]:
    """The files that its imports could mean."""
    for node in ast.walk(tree):
        base, names = root, []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        for name in names:
            place = base
            for part in filter(None, name.split(".")):
                place /= part
                yield from (place / "__init__.py", place.with_name(f"{part}.py"))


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
            near = difflib.get_close_matches(node.name, HOOKS, n=1, cutoff=0.85)
            if near and len(re.findall(rf"\b{node.name}\b", source)) == 1:
                raise InputError(
                    f"{path}, line {node.lineno}: {node.name} is no hook; did you mean {near[0]}?"
                )
