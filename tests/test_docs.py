import functools
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from gputui.engine import client
from gputui.engine.config import keys
from gputui.tui.cli.root import app
from support import manual
from support.manual import PAGES, ROOT
from support.runs import GPUTUI, prose
from support.waiting import DEADLINE

SHORT = {
    "demo script": "",
    "demo kmeans": "--set kmeans.max_iter=2 --set kmeans.refine=false",
    "demo": "--set train.steps=4 --set train.compile=false",
    "train": "--set train.epochs=1 --set train.compile=false",
}
"""Settings that shorten a command with no limit of its own. Small files keep the rest short."""
EARLIER_RUNS = {
    "rows.md": ["gputui train --data churn.csv"],
    "run-list.md": [
        *(f"gputui run --name {name} -- true" for name in ("lr-1", "try-1", "first", "second")),
        "gputui tag lr-1 junk",
    ],
}
"""The commands that make the runs which a page takes for granted."""


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@functools.cache
def parser(whole):
    """Returns the real parser without its callbacks, or parsing would install the completion."""
    root = typer.main.get_command(app)
    for command in (root, *root.commands.values()):
        for parameter in command.params:
            parameter.callback = None
            parameter.required &= whole
    return root


def parse(words, *, whole):
    """Parses a command. Unless `whole`, it may omit arguments, as `gputui reload` does in prose."""
    root, words = parser(whole), [word for word in words if word != "--help"]
    context = root.make_context("gputui", list(words))
    if words and not words[0].startswith("-"):
        name, command, rest = root.resolve_command(context, words)
        settings = command.make_context(name, rest, parent=context).params.get("settings")
        keys.parse(setting for setting in settings or () if "KEY=" not in setting)


def mistakes(text):
    fenced = [(line, True) for block in manual.blocks(text) for line in block]
    errors = []
    for shown, whole in fenced + [(span, False) for span in manual.mentions(text)]:
        try:
            for line in manual.spelled_out(shown, optional=True):
                for words in manual.calls(line):
                    parse(words, whole=whole)
        except Exception as error:  # typer's usage errors have no public class
            errors.append(f"{shown}: {error}")
    return errors


def script(page):
    """Returns the page's fenced commands, except those that need hosts, a GPU or a terminal."""
    return [
        line
        for block in manual.blocks(page.read_text())
        if not any("--cluster" in shown for shown in block)
        for line in (manual.spelled_out(shown, optional=False)[0] for shown in block)
        if list(manual.calls(line)) and not re.search(r"--gpus|gputui watch(?!.*--headless)", line)
    ]


def shortened(line):
    line = re.sub(r"train\.minutes=\d+", "train.minutes=0.3", line)
    if re.search(r"train\.(steps|epochs|minutes)=", line):
        return line
    return re.sub(rf"gputui ({'|'.join(SHORT)})", lambda call: f"{call[0]} {SHORT[call[1]]}", line)


def test_the_table_of_keys_is_the_schemas():
    generator = runpy.run_path(str(ROOT / "docs/tools/config_table.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run docs/tools/config_table.py"


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for path, anchor in manual.links(page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                assert anchor in manual.anchors(target.read_text()), f"{page.name}: {path}#{anchor}"


def test_no_picture_shows_a_path_of_the_machine_that_drew_it():
    shown = "".join(picture.read_text() for picture in (ROOT / "docs/images").glob("*.svg"))
    assert "<text" in shown and not re.findall(r"/tmp/[^<]*|[^>]*/\.venv/", shown)


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {ROOT / path for path, _ in manual.links(readme.read_text())}


@each(PAGES)
def test_a_page_shows_only_commands_flags_and_keys_that_exist(page):
    assert mistakes(page.read_text()) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("`gputui trian my.txt`", "No such command"),
        ("`gputui --colour`", "No such option"),
        ("`srun gputui train my.txt --tower 2`", "No such option"),
        ("`gputui verify RUN [--towers N] [--csv]`", "No such option"),
        ("`gputui resume --trials two`", "integer"),
        ("`gputui set RUN optimiser.lr=1`", "unknown key"),
        ("`--set gate.policy=off|never`", "not 'never'"),
        ("`valid.fraction = 2`", "must be a number"),
        ("```\ngputui sample\n```", "Missing"),
        ("```sh\ngputui wait a && gputui list all > runs.txt  # both\n```", "extra argument"),
    ],
)
def test_a_mistake_in_a_page_is_found(text, cause):
    (mistake,) = mistakes(text)
    assert cause in mistake


def test_few_fenced_commands_are_left_unrun():
    shown = sum(len(block) for page in PAGES for block in manual.blocks(page.read_text()))
    assert sum(len(script(page)) for page in PAGES) > 0.75 * shown


@pytest.mark.soak
@each([page for page in PAGES if script(page)])
async def test_a_pages_commands_work_in_order(page, home, tmp_path):
    """Each exits with 0, unless a comment says `exits with N`. RUN is a small finished run."""
    manual.write_example_files(tmp_path, page.read_text())
    lines = EARLIER_RUNS.get(page.name, []) + script(page)
    if any(re.search(r"\bRUN\b", line) for line in lines):
        lines.insert(0, "gputui train my.txt --name RUN")
    path = f"{Path(GPUTUI).parent}{os.pathsep}{os.environ['PATH']}"
    for line in lines:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", shortened(line)],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "HOME": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=5 * DEADLINE,
        )
        expected = re.search(r"#.*exits with (\d)", line)
        assert done.returncode == (int(expected[1]) if expected else 0), f"{line}\n{done.stderr}"

    for listed in await client.list_runs():  # a detached run has given no exit code
        status = await (await client.open_run(listed.name)).wait(DEADLINE)
        assert status.state in ("done", "stopped"), f"{status.name}: {status.reason}"


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("reference/commands.md", r"0 True [\d.]+\n20 True [\d.]+\ndone\n"),
        ("guide/kmeans.md", r"\(20, 2\) \(3,\)\n"),
    ],
)
def test_the_python_examples_run(home, tmp_path, page, expected):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (tmp_path / "my.txt").write_bytes(prose(20_000))
    output = subprocess.check_output([sys.executable, "-c", example[1]], cwd=tmp_path, text=True)
    assert re.fullmatch(expected, output)
