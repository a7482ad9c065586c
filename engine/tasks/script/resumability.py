"""Tells from a command's source, before it runs, whether it has a way to resume.

It follows the command's words to shell scripts and Python files, and those to their own imports.
It rules a command out only if it has read all that the command could run. Any other command is
judged as it trains, by its job.
"""

import ast
import contextlib
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from gputui.engine.io import user_code

HOW_TO_RESUME = (
    "If it can go on from checkpoints of its own, name the flags for that with "
    "`--set script.resume_args=...`. Or have it call gputui_script.checkpoints (see "
    "`gputui run --print-module`), or leave out --yield"
)

_MAX_FILES, _MAX_FILE_BYTES = 200, 2**20
_SHELLS = {"sh", "bash", "dash", "zsh"}
_BEFORE_A_COMMAND = re.compile(r"\w+=|(exec|env|while|until|do|if|then|elif|else|!)$")
_SHELL_WORDS = {"for", "done", "fi", ":", "[", "test"}
_PYTHON = re.compile(r"python[\d.]*|torchrun")
_SYSTEM_PROGRAMS = {"sleep", "echo", "printf", "cat", "set", "export", "true", "false", "yes"}
_OTHER_LANGUAGES = {"Rscript", "julia", "lua", "th"}
_RUNS_OTHER_CODE = {"subprocess", "runpy", "importlib", "exec", "__import__", "system", "execvp"}
_WITH_TRAINERS = {
    *("keras", "tensorflow", "tf_keras", "transformers", "trl", "lightning", "pytorch_lightning"),
    "gputui_script",
}
"""Libraries that have a kind of training which gputui can resume."""
_WITHOUT_TRAINERS = {
    *("torch", "torchvision", "torchaudio", "numpy", "scipy", "pandas", "sklearn", "matplotlib"),
    *("jax", "flax", "optax", "tqdm", "wandb", "yaml", "PIL", "einops", "tiktoken", "datasets"),
    *("xgboost", "lightgbm", "cupy", "numba"),
}
"""Libraries that never lead to Trainer, Lightning or Keras."""


def judge_source(command: Sequence[str], folder: Path) -> Literal["no", "likely", "unknown"]:
    """Says whether the command can resume, which is likely if it imports a known trainer."""
    reader = _Reader(folder)
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        if reader.is_plain_command(list(command)):
            return "no"
    return "likely" if reader.found_trainer else "unknown"


class _Reader:
    """Reads each file once. "Plain" code is known to have no resumable training in it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: set[Path] = set()
        self.found_trainer = False

    def is_plain_command(self, words: list[str]) -> bool:
        while words and _BEFORE_A_COMMAND.match(words[0]):
            words = words[1:]
        if not words:
            return True
        name, arguments = Path(words[0]).name, words[1:]
        if name in _SHELL_WORDS | _SYSTEM_PROGRAMS | _OTHER_LANGUAGES:
            return True
        if name in _SHELLS:
            if arguments[:1] == ["-c"] and arguments[1:]:
                return self._is_plain_shell(arguments[1])
            return bool(arguments) and self._is_plain_file(self._folder / arguments[0], "sh")
        if _PYTHON.fullmatch(name):
            return self._is_plain_python_call(arguments)
        path = shutil.which(self._folder / words[0]) if "/" in words[0] else None
        return path is not None and self._is_plain_file(Path(path), None)

    def _is_plain_python_call(self, arguments: list[str]) -> bool:
        for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
            if word == "-c":
                return self._is_plain_python(following, self._folder / "-c", self._folder)
            if word == "-m" and not following.startswith("torch.distributed"):
                path = self._folder.joinpath(*following.split(".")).with_suffix(".py")
                return self._is_plain_file(path, "python", self._folder)
            if word.endswith(".py"):
                return self._is_plain_file(self._folder / word, "python")
        return False

    def _is_plain_file(self, path: Path, language: str | None, root: Path | None = None) -> bool:
        if path in self._seen:
            return True
        self._seen.add(path)
        is_small = path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES
        if not is_small or len(self._seen) > _MAX_FILES:
            return False
        text = path.read_text()
        language = language or (text.partition("\n")[0] if text.startswith("#!") else "")
        if "python" in language:
            return self._is_plain_python(text, path, root or path.parent)
        return language.endswith("sh") and self._is_plain_shell(text)

    def _is_plain_shell(self, text: str) -> bool:
        if "`" in text or "$(" in text:
            return False
        lines = re.split(r"[\n;|&]+", text.replace("\\\n", " "))
        return all(self.is_plain_command(shlex.split(line, comments=True)) for line in lines)

    def _is_plain_python(self, text: str, path: Path, root: Path) -> bool:
        tree, packages, runs_other_code = ast.parse(text), set(), False
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                packages |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                packages.add((node.module or "").partition(".")[0])
            elif getattr(node, "id", getattr(node, "attr", None)) in _RUNS_OTHER_CODE:
                runs_other_code = True
        self.found_trainer |= bool(packages & _WITH_TRAINERS)
        local = [file for file in user_code.candidate_imports(tree, path, root) if file.is_file()]
        own = {file.relative_to(root).parts[0] for file in local if file.is_relative_to(root)}
        known = sys.stdlib_module_names - _RUNS_OTHER_CODE | _WITHOUT_TRAINERS
        is_known = all(name in known or {name, f"{name}.py"} & own for name in packages)
        if self.found_trainer or not all(self._is_plain_file(f, "python", root) for f in local):
            return False
        return is_known and not runs_other_code
