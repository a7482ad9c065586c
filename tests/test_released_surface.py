"""All that release 1a23daa made public is still there, and means the same. Additions are allowed.

fixtures/surface-1a23daa.json is the record of that release, so a failure here is never mended by
editing it. support/surface.py describes the present code in the same form.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
RELEASED = json.loads((TESTS / "fixtures" / "surface-1a23daa.json").read_text())

# A wrong result may be corrected. A run with no heartbeat was shown as a language model, and now
# its task is read from run.json.
for label in ("heartbeat.json", "status --json, list --json"):
    RELEASED["structs"][label]["task"]["default"] = ""

# -k is now read as text, so that it also takes a range. It still takes every whole number.
for label in ("gputui cluster", "gputui check"):
    RELEASED["commands"][label]["-k"]["type"] = ["str"]

# The same goes for --towers, on the commands that start a run or check one.
for verb in ("train", "cluster", "resume", "fork", "check", "demo"):
    RELEASED["commands"][f"gputui {verb}"]["--towers"]["type"] = ["str"]

FOUND_BY_NAME = [
    "commands",
    "exit_codes",
    "status",
    "config",
    "events",
    "python",
    "dashboard_keys",
    "shipped_files",
    "hooks",
    "own_models",
    "arrays",
    "worker",
    "metrics_csv",
]
FOUND_BY_SHAPE = ["structs", "records"]
LOWER_BOUNDS, UPPER_BOUNDS = ("min", "ge", "gt"), ("max", "le", "lt")


def collect(parts, folder):
    target = folder / "surface.json"
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join([str(TESTS), *map(os.path.abspath, inherited)])
    command = [sys.executable, "-P", "-m", "support.surface", target, *parts]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    return json.loads(target.read_text())


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    parts = [*FOUND_BY_NAME, *FOUND_BY_SHAPE, "strings"]
    return collect(parts, tmp_path_factory.mktemp("surface"))


def part_of(surface, name):
    if isinstance(surface[name], dict) and "collecting failed" in surface[name]:
        pytest.fail(surface[name]["collecting failed"], pytrace=False)
    return surface[name]


def losses(old, new, where=""):
    """A line for each thing in `old` that `new` has dropped or changed."""
    if isinstance(old, list) and isinstance(new, list):
        return [f"{where}: {item!r} is gone" for item in old if item not in new]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{where}: was {old!r}, is {new!r}"]
    found = []
    for name, value in old.items():
        if not is_relaxed(name, value, new):
            place = f"{where} > {name}" if where else name
            if name not in new:
                found.append(f"{place} is gone")
            elif name in ("default", "shape") and not is_field(value) and value != new[name]:
                found.append(f"{place}: was {value!r}, is {new[name]!r}")
            else:
                found += losses(value, new[name], place)
    # An addition breaks old scripts and old files if they must now supply it.
    added = (name for name in new if name not in old and isinstance(new[name], dict))
    return found + [f"{where} > {n} is new and required" for n in added if new[n].get("required")]


def is_field(value):
    return isinstance(value, dict) and bool(value)


def is_relaxed(name, old, new):
    """Whether the facts in `new` accept all that the fact `name` did when it was `old`."""
    if name == "required":
        return True
    if name == "type" and isinstance(old, list):
        kinds = new.get("type", [])
        as_text = ["str" if kind.startswith("'") else kind for kind in old]
        return "any" in kinds or set(as_text) <= set(kinds) or old == ["any"]
    if name in LOWER_BOUNDS and isinstance(old, int | float):
        return new.get(name, old) <= old
    if name in UPPER_BOUNDS and isinstance(old, int | float):
        return new.get(name, old) >= old
    return False


def assert_none(lost):
    if lost:
        pytest.fail("\n".join(["Released, and now lost:", *lost]), pytrace=False)


@pytest.mark.parametrize("part", FOUND_BY_NAME)
def test_what_was_released_keeps_its_name_and_meaning(part, present):
    assert_none(losses(RELEASED[part], part_of(present, part)))


@pytest.mark.parametrize("part", FOUND_BY_SHAPE)
def test_some_class_still_has_each_released_shape(part, present):
    candidates, lost = part_of(present, part), []
    for label, shape in RELEASED[part].items():
        if all(losses(shape, other) for other in candidates.values()):
            nearest = min(candidates, key=lambda name: len(losses(shape, candidates[name])))
            lost += losses(shape, candidates[nearest], f"{label} (nearest is {nearest})")
    assert_none(lost)


def test_the_source_still_has_each_released_variable_hook_file_and_array_name(present):
    strings = dict.fromkeys(RELEASED["strings"], part_of(present, "strings"))
    assert_none(losses(RELEASED["strings"], strings))


@pytest.mark.soak
def test_an_exported_model_keeps_its_files_and_signatures(tmp_path):
    part = "exported_models"
    assert_none(losses(RELEASED[part], part_of(collect([part], tmp_path), part)))


@pytest.mark.parametrize(
    ("old", "new", "is_lost"),
    [
        ({"a": {"default": 1}}, {"a": {"default": 1}, "b": {"default": 2}}, False),
        ({"a": {"required": True}}, {"a": {"default": 1}}, False),
        ({"a": {"type": ["'x'"], "le": 4}}, {"a": {"type": ["'x'", "'y'"], "le": 8}}, False),
        ({"a": {"default": 1}}, {"b": {"default": 1}}, True),
        ({"a": {"default": []}}, {"a": {"default": [1]}}, True),
        ({"a": {"default": 1}}, {"a": {"required": True}}, True),
        ({"a": {"le": 8}}, {"a": {"le": 4}}, True),
        ({"a": {"type": ["int", "none"]}}, {"a": {"type": ["int"]}}, True),
        ({}, {"b": {"required": True}}, True),
    ],
)
def test_the_comparison_allows_only_what_breaks_nobody(old, new, is_lost):
    assert bool(losses(old, new)) == is_lost
