"""`gputui export` on copies of released runs."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
import safetensors.numpy

from gputui.engine import client
from gputui.engine.runs import export_files
from support.command import gputui
from support.runs import GPUTUI

RELEASED_RUNS = Path(__file__).parents[2] / "fixtures" / "format-1"


def copy_run(name, home):
    return shutil.copytree(RELEASED_RUNS / name, home / "runs" / name)


async def test_weights_are_the_same_as_safetensors_and_as_npz(home, tmp_path):
    run = await client.open_run(copy_run("language", home))
    for name in ("w.safetensors", "w.npz", "w"):
        await run.export_weights(tmp_path / name)
    weights = safetensors.numpy.load_file(tmp_path / "w.safetensors")
    assert "head/bias" in weights
    np.testing.assert_equal(weights, dict(np.load(tmp_path / "w.npz")))
    np.testing.assert_equal(weights, dict(np.load(tmp_path / "w")))


async def test_the_weights_of_several_checkpoints_are_exported_as_their_mean(home, tmp_path):
    run = await client.open_run(copy_run("language", home))
    biases = []
    for checkpoint in ("step:0", "latest", "step:0,latest"):
        await run.export_weights(tmp_path / "w.npz", checkpoint)
        biases.append(dict(np.load(tmp_path / "w.npz"))["head/bias"])
    first, last, mean = biases
    assert np.any(first != last)
    np.testing.assert_allclose(mean, (first + last) / 2, atol=1e-7)


@pytest.mark.parametrize("name", ["translation", "kmeans"])
async def test_metrics_are_the_same_as_parquet_and_as_csv(name, home, tmp_path):
    run = await client.open_run(copy_run(name, home))
    await run.export_metrics(tmp_path / "m.parquet")
    await run.export_metrics(tmp_path / "m.csv")
    table = pyarrow.parquet.read_table(tmp_path / "m.parquet")
    options = pyarrow.csv.ConvertOptions(column_types=table.schema, strings_can_be_null=True)
    assert len(table) and table == pyarrow.csv.read_csv(tmp_path / "m.csv", convert_options=options)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--weights w.gguf", "as .gguf: end its name in .npz or .safetensors"),
        ("--weights w.npz --metrics m.png", "as .png: end its name in .csv, .tsv, .json"),
        ("--weights w.npz --metrics .", "it is a folder"),
        ("--weights w.npz --labels l.csv", "language"),
        ("--model m.keras", "a model is exported as a folder"),
        ("--weights w.npz --gguf m.gguf", "needs a token language model run"),
        ("--weights w.npz --dtype float16", "--dtype is for --hf"),
        ("--model /dev/null/m", "/dev/null is not a folder"),
    ],
)
def test_a_refusal_comes_before_any_file_is_written(words, message, refused, home, tmp_path):
    copy_run("language", home)
    (out := tmp_path / "out").mkdir()
    assert message in refused("export", "language", *words.split(), cwd=out).stderr
    assert list(out.iterdir()) == []


def test_labels_are_exported_from_a_read_only_home_and_to_stdout(home):
    # Root writes anywhere, unless it gives that up.
    bound = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    program, *first = [*bound, GPUTUI] if os.geteuid() == 0 else [GPUTUI]
    if not shutil.which(program):
        pytest.skip("root needs setpriv for this")
    copy_run("kmeans", home)
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    try:
        done = gputui(*first, "export", "kmeans", "--labels", "/dev/stdout", program=program)
    finally:
        subprocess.run(["chmod", "-R", "u+w", home], check=True)
    header, *labels = done.stdout.splitlines()
    assert header == "cluster" and len(set(map(int, labels))) > 1
    assert "to /dev/stdout, as .csv" in done.stderr


def test_the_folders_above_a_model_are_made_only_when_it_is_written(tmp_path):
    export_files.check_folder(target := tmp_path / "new" / "deeper" / "model.v2")
    assert list(tmp_path.iterdir()) == []
    with export_files.atomic_folder(target) as folder:
        (folder / "about.json").write_text("{}")
    assert os.listdir(target) == ["about.json"]


@pytest.mark.soak
def test_a_model_is_exported_into_folders_that_do_not_exist_yet(home, tmp_path):
    gputui("export", copy_run("language", home), "--model", "new/folder", cwd=tmp_path)
    assert (tmp_path / "new" / "folder" / "model.keras").is_file()
