"""Packs all that needs a card but no TensorFlow into a folder, for `prove.py` to run elsewhere.

python benchmarks/card/pack.py tinyshakespeare/input.txt dist/card [--python 3.12]
"""

import argparse
import gc
import math
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import decoders
from recording import Recording

from gputui.engine.errors import InputError
from gputui.engine.tasks.lm.sizing import _GPU_TIERS
from gputui.engine.training.tf.loader import load_tensorflow

ROOT = Path(__file__).resolve().parents[2]
MAX_BYTES = 60e6
TIMED_STEPS = 50
CHECKED = {
    "model.width": 64,
    "model.layers": 2,
    "model.heads": 2,
    "train.batch_size": 8,
    "train.seq_length": 32,
    "train.steps": 20,
    "valid.every": 10,
    "valid.fraction": 0.002,
}
"""A run so small that TensorFlow can train it here, for the replay to be compared with."""
WITHOUT_DROPOUT = {"train.precision": "float32", "model.dropout": 0.0}
"""PyTorch draws other masks, so only this run can check its model against ours."""
LONG_ROWS = {"train.batch_size": 2, "train.seq_length": 160}
"""These are attended to in blocks, as at the largest sizes."""
DECODER_CHECKED = {key: value for key, value in CHECKED.items() if not key.startswith("model.")}
DECODER_CHECKS = {
    "float32": (decoders.TINY_LLAMA, {"train.precision": "float32", "optimizer.lr": 0.01}),
    "bfloat16": (
        decoders.TINY_GPT2,
        {"lora.rank": 0, "train.recompute": True, "optimizer.lr": 0.003},
    ),
}
DECODER_SIZES = {
    "lora": (decoders.SMOLLM2, {}),
    "full": (decoders.GPT2, {"lora.rank": 0}),
}
LIBRARIES = (
    *("backports.zstd", "chardet", "msgspec", "nvidia-ml-py", "platformdirs", "psutil"),
    *("safetensors", "threadpoolctl", "tomlkit", "typing-extensions"),
    *("hypothesis", "pytest", "pytest-asyncio", "pytest-xdist"),
)
"""The small libraries that gputui and its tests import. `prove.py` names the large ones."""


def recordings(text: Path) -> Iterator[tuple[str, Recording]]:
    """Records the checks, the whole default run on `text`, and a few steps at each other size."""
    load_tensorflow()
    from recorder import H100, gpu_defaults, record

    for name, settings in (("float32", WITHOUT_DROPOUT), ("bfloat16", LONG_ROWS)):
        yield f"check-{name}", record(gpu_defaults(text, CHECKED | settings), run_tensorflow=True)
    own_size, smaller = gpu_defaults(text, {}).data.train.size, 0.0
    for number, tier in enumerate(_GPU_TIERS, 1):
        if smaller < own_size <= tier.up_to:
            yield f"size-{number}", record(gpu_defaults(text, {}))
        else:
            size = int(tier.up_to if math.isfinite(tier.up_to) else 2 * smaller)
            yield f"size-{number}", record(gpu_defaults(text, {}, size), steps=TIMED_STEPS)
        smaller = tier.up_to
        gc.collect()  # the largest model takes some gigabytes

    for name, (architecture, settings) in DECODER_CHECKS.items():
        spec = decoders.fine_tuning(text, architecture, DECODER_CHECKED | settings, H100)
        yield f"check-decoder-{name}", record(spec, run_tensorflow=True)
    for name, (architecture, settings) in DECODER_SIZES.items():
        spec = decoders.fine_tuning(text, architecture, settings, H100)
        yield f"size-decoder-{name}", record(spec, steps=TIMED_STEPS)
        gc.collect()


def copy_code(folder: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__", "fixtures", "snapshots")
    shutil.copytree(ROOT / "src" / "gputui", folder / "libraries" / "gputui", ignore=ignore)
    shutil.copytree(ROOT / "tests", folder / "tests", ignore=ignore)
    shutil.copy(ROOT / "pyproject.toml", folder)
    shutil.copy(ROOT / "benchmarks" / "kmeans_gpu.py", folder)
    for name in (
        "prove.py",
        "report.py",
        "recording.py",
        "replay.py",
        "peer.py",
        "peer_decoder.py",
    ):
        shutil.copy(Path(__file__).with_name(name), folder)


def install_libraries(folder: Path, python: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *LIBRARIES]
    command += ["--constraint", str(ROOT / "constraints.txt"), "--only-binary", ":all:"]
    command += ["--target", str(folder / "libraries"), "--python-version", python]
    if subprocess.run(command).returncode:
        sys.exit(f"pip could not fetch the libraries for Python {python}")
    (folder / "python-version").write_text(python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="tinyshakespeare, or a text of about its size")
    parser.add_argument("folder", type=Path, help="the folder to make")
    this_python = "{}.{}".format(*sys.version_info)
    parser.add_argument("--python", default=this_python, help="the other machine's version")
    arguments = parser.parse_args()
    folder = arguments.folder
    if not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    if folder.exists():
        parser.error(f"{folder} exists: delete it, or name another folder")

    install_libraries(folder, arguments.python)
    copy_code(folder)
    try:
        for name, recording in recordings(arguments.text):
            recording.save(folder / "recordings" / name)
            print(f"recorded {name}: {len(recording.learning_rates):,} steps", flush=True)
    except InputError as error:
        parser.error(str(error))
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{folder} has {size / 1e6:.1f} MB. On the other machine, run its prove.py")
    if size > MAX_BYTES:
        sys.exit(f"that is over {MAX_BYTES / 1e6:.0f} MB: use a smaller text")


if __name__ == "__main__":
    main()
