"""Checks and writes `export --hf`, `--adapter` and `--gguf`."""

from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.runs import export_files
from gputui.engine.tasks.questions import LoadedCheckpoint
from gputui.engine.tasks.tokens.data.record import TokenRun
from gputui.engine.tasks.tokens.export import folders
from gputui.engine.tasks.tokens.export.gguf_file import write_gguf
from gputui.engine.tasks.tokens.export.trained_model import TrainedModel, count_values
from gputui.engine.text import excerpt, printable

_DTYPES = ("float32", "bfloat16", "float16")
_LARGE_MODEL = 10**9


def check(spec: TokenRun, what: str, target: Path, dtype: str) -> None:
    """Raise InputError if this run has no such export, or none of this type."""
    dtypes = (*_DTYPES, "q8_0") if what == "gguf" else _DTYPES
    if dtype not in dtypes:
        raise InputError(f"--{what} takes a --dtype of {', '.join(dtypes)}, not {excerpt(dtype)}")
    base = spec.data.base
    if what == "adapter" and not (base and spec.config.lora.rank):
        raise InputError(
            "this run trained all of its weights (lora.rank=0), so it has no adapter. "
            "Export the whole model with --hf or --gguf"
        )
    if base and not base.revision and target.resolve() == text_to_path(base.name).resolve():
        raise InputError(f"{target} is the run's own base: export to another folder")


def write(
    checkpoint: LoadedCheckpoint, what: str, target: Path, dtype: str, on_progress: OnProgress
) -> list[str]:
    """Write `hf`, `adapter` or `gguf` atomically, and return notices for the user."""
    run = checkpoint.folder
    model = TrainedModel(checkpoint.spec, checkpoint.arrays, run.data, on_progress)
    base, notices = model.base, []
    if what == "gguf":
        # The library asks the file for its position, which a pipe does not have.
        with (
            export_files.for_another_process(target) as path,
            export_files.atomic_file(path) as temp,
        ):
            notices = write_gguf(model, temp, dtype, run.name)
    else:
        with export_files.atomic_folder(target) as folder:
            (folders.write_merged if what == "hf" else folders.write_adapter)(model, folder, dtype)
            origin = {"base": base.name, "revision": base.revision} if base else {}
            folders.write_json(folder / "about.json", {"run": run.name, "format": what, **origin})
    if what == "adapter":
        if base and not base.revision:
            notices.append(f"the adapter needs its base as it was in {printable(base.name)}")
    elif dtype == "float32" and count_values(model.architecture.weight_shapes()) > _LARGE_MODEL:
        notices.append("--dtype float16 would halve the export's size, but round its weights")
    return notices
