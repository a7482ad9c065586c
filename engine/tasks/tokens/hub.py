"""Finds a model's files, in a local folder or on the Hugging Face Hub."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from gputui.engine import files
from gputui.engine.errors import InputError, describe_os_error, wrap_os_errors
from gputui.engine.io.cache import OnProgress
from gputui.engine.text import decode, printable

_MAX_JSON_BYTES = 2**24


def fetch(
    name: str, patterns: Sequence[str], what: str, on_progress: OnProgress | None = None
) -> tuple[Path, str]:
    """Return a folder with those files of `name` that match `patterns`, and its revision.

    `name` is a folder, which has no revision, or the Hub's `NAME[@REVISION]`. What was downloaded
    before is found without a network. Messages start with `what`, such as `model.base`.
    """
    if is_local(name):
        folder = files.text_to_path(name)
        if not folder.is_dir():
            problem = "is a file: name the model's folder" if folder.exists() else "does not exist"
            raise InputError(f"{what}: {printable(str(folder))} {problem}")
        return folder, ""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    # Its warnings would be drawn over the screen, and its errors are reported here.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository, _, revision = name.partition("@")
    try:
        snapshot = snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=list(patterns),
            tqdm_class=_progress_bar(on_progress),
        )
    except (OSError, ValueError, httpx.HTTPError) as error:
        raise InputError(f"{what}: {_explain(error, repository, revision)}") from None
    return Path(snapshot), Path(snapshot).name


def is_local(name: str) -> bool:
    """Return whether `name` is a path. The config has made each path absolute."""
    return name.startswith(("/", ".", "~", "file://"))


def pinned(name: str, revision: str) -> str:
    """Return the name that fetches more files of the same revision."""
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def read_json(path: Path, what: str) -> dict[str, Any]:
    """Return the object in one of a model's JSON files, or an empty one if it has no such file."""
    if not path.is_file():
        return {}
    with wrap_os_errors(what):
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise InputError(f"{what}: {path.name} is over the limit of 16 MiB")
        text = decode(path.read_bytes())
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{what}: {path.name} cannot be read: {error}") from None


def _explain(error: BaseException, repository: str, revision: str) -> str:
    from huggingface_hub import errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(cause, errors.HFValidationError):
        return f"{repository} is neither a folder nor a Hub name, which looks like OWNER/MODEL"
    if isinstance(cause, errors.GatedRepoError):
        return (
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, "
            f"and {log_in}"
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{repository} has no revision {revision or 'main'}"
    if isinstance(cause, errors.HfHubHTTPError):
        if (status := cause.response.status_code) in (401, 403, 404):
            return (
                f"{repository} is not a folder, and the Hub shows no such model (HTTP {status}). "
                f"Check the name; if the model is private, {log_in}"
            )
        return f"the Hub answered HTTP {status} when asked for {repository}. Try again later"
    if isinstance(cause, OSError) and cause.errno:
        return f"cannot download {repository}: {describe_os_error(cause)}"
    reason = printable(str(cause or "HF_HUB_OFFLINE is set").partition("\n")[0])
    return (
        f"{repository} is not a folder, has not been downloaded in full, and the Hub cannot be "
        f"reached: {reason}"
    )


def _progress_bar(on_progress: OnProgress | None) -> Any:
    """Return a class of progress bar that draws nothing, and reports the bytes written."""
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class Bar(tqdm):
        monitor_interval = 0

        def __init__(self, *arguments: Any, **options: Any) -> None:
            # The library also counts files, and the bytes on the wire, in bars of their own.
            self._reports = options.get("unit") == "B" and "transfer" not in options.get("name", "")
            self._done = 0
            options |= {"file": io.StringIO(), "disable": True}
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self._done += int(n or 0)
            if on_progress and self._reports:
                on_progress(self._done, max(self._done, int(self.total or 0)))

    return Bar
