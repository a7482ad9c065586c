import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.command import gputui, json_lines
from support.marks import slow

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree."""
    copy = tmp_path_factory.mktemp("packaging") / "source"
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return copy


def git_url(folder):
    if not shutil.which("git"):
        pytest.skip("needs git")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *words, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def wheel(source):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", "../dist", cwd=source)
    return next((source.parent / "dist").glob("*.whl"))


def test_every_dependency_has_an_exact_version_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            assert versions[requirement.name] in requirement.specifier


def test_the_wheel_installs_one_top_level_name(wheel):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"gputui"}


@pytest.mark.parametrize("kind", ["wheel", *slow("git")])
def test_an_installed_copy_runs_the_demo_from_any_folder(
    kind, wheel, source, tmp_path, home, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # A new environment that borrows the dependencies, but not the editable gputui, from ours.
    prefix = tmp_path / "env"
    venv.create(prefix, symlinks=True)
    packages = next(prefix.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = prefix / "bin/python"
    what = wheel if kind == "wheel" else git_url(source)
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, what)
    (tmp_path / "engine.py").write_text("raise SystemExit('a user has an engine.py too')")

    script = "import gputui.tui.app as app; print(app.__file__)"
    assert Path(run(python, "-c", script, cwd=tmp_path).strip()).is_relative_to(packages)
    assert list((packages / "gputui").glob("tui/*.tcss"))
    assert list((packages / "gputui").glob("themes/*.toml"))
    assert list((packages / "gputui").glob("engine/kmeans/cuda/*.cu"))
    settings = ["--set", "train.steps=2", "--set", "train.compile=false"]
    done = gputui("demo", *settings, program=prefix / "bin/gputui", cwd=tmp_path)
    assert json_lines(done.stdout)[-1]["state"] == "done"
