"""General code reaches a task only through the registry, and an unknown task is an error."""

import ast
import json
import re
import shutil
from pathlib import Path

import pytest

from gputui.engine import client, tasks
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.runs.folder import RunFolder

ROOT = Path(__file__).parents[3]
FIXTURES = ROOT / "tests" / "fixtures" / "format-1"

MAY_NAME_A_TASK = (
    "engine/tasks/__init__.py",  # the registry
    "engine/client/entry_points.py",  # `client.cluster(points, k)` and the like
    "engine/kmeans/",  # the k-means library, which has no runs
    "tui/cli/",  # `gputui demo kmeans`, `--frames` and the like
)
SAME_WORD_OTHER_MEANING = {
    ("tui/widgets/translations.py", "translation"),  # the label of an event's field
    ("engine/runs/export_metrics.py", "tokens"),  # this and the rest: the count of them
    ("tui/charts/charted_run.py", "tokens"),
    ("tui/charts/readout.py", "tokens"),
    ("tui/plot/x_range.py", "tokens"),
}


def general_files():
    packages = tuple(f"engine/tasks/{task.name}/" for task in tasks.every())
    paths = [path for top in ("engine", "tui") for path in (ROOT / top).rglob("*.py")]
    names = (path.relative_to(ROOT).as_posix() for path in paths)
    return [name for name in names if not name.startswith(packages + MAY_NAME_A_TASK)]


def task_mentions(source):
    """The tasks' names, packages and own config sections that some source code refers to."""
    names = {task.name for task in tasks.every()}
    owners = {}
    for key in keys.every():
        accepting = {task.name for task in tasks.every() if keys.accepts(task, key)}
        owners.setdefault(key.partition(".")[0], set()).update(accepting)
    own_sections = "|".join(section for section in owners if len(owners[section]) == 1)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if node.value in names or re.fullmatch(rf"({own_sections})\.\w*", node.value):
                yield node.value
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                match = re.match(r"gputui\.engine\.tasks\.(\w+)", prefix + alias.name)
                if match and match[1] in names:
                    yield match[0]


def test_general_code_never_names_a_task():
    files = general_files()
    mentions = {(name, word) for name in files for word in task_mentions((ROOT / name).read_text())}
    assert "engine/worker/control.py" in files and "tui/screens/run.py" in files
    assert mentions <= SAME_WORD_OTHER_MEANING


@pytest.mark.parametrize(
    "source",
    [
        'if status.task == "kmeans": pass',
        'width = values["beam.width"]',
        "from gputui.engine.tasks import lm",
        "def f():\n    from gputui.engine.tasks.frames.data import FrameSet",
    ],
)
def test_each_way_of_naming_a_task_is_noticed(source):
    assert list(task_mentions(source))


def test_an_unknown_task_is_refused_with_the_names_of_the_known_ones():
    with pytest.raises(
        InputError, match="unknown task 'speech'.*lm, tokens, translation, frames, kmeans"
    ):
        tasks.get("speech")


async def test_a_run_of_an_unknown_task_is_refused_and_left_as_it_is(home, tmp_path):
    folder = Path(shutil.copytree(FIXTURES / "language", tmp_path / "run"))
    origin = json.loads((folder / "run.json").read_text())
    origin["setup"]["data"]["task"] = "speech"
    (folder / "run.json").write_text(json.dumps(origin))
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    run = await client.open_run(folder)
    for attempt in (run.resume, run.sample):
        with pytest.raises(InputError, match="unknown task 'speech'"):
            await attempt()
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_run_that_has_lost_its_heartbeat_keeps_its_task(tmp_path):
    folder = Path(shutil.copytree(FIXTURES / "kmeans", tmp_path / "run"))
    (folder / "heartbeat.json").unlink()
    assert RunFolder.find(folder).status().task == "kmeans"


def test_a_module_that_holds_no_task_is_named(monkeypatch):
    monkeypatch.setenv(tasks.EXTRA_TASKS, "json")
    with pytest.raises(InputError, match="GPUTUI_TASKS: cannot load a task from json"):
        tasks.every()


def test_a_config_has_every_tasks_keys_but_its_task_accepts_only_its_own():
    task = tasks.get("kmeans")
    config = keys.build(task.config_type, {"kmeans.k": 3})
    assert isinstance(config, task.config_type)
    assert (config.kmeans.k, config.beam.width, config.train.seq_length) == (3, 6, 16)
    assert keys.accepts(task, "kmeans.k") and not keys.accepts(task, "beam.width")
