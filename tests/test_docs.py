import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support.runs import prose

ROOT = Path(__file__).parents[1]


def test_the_table_of_keys_is_the_schemas():
    generator = runpy.run_path(str(ROOT / "docs/config_table.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run docs/config_table.py"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("scripting.md", r"0 True [\d.]+\n20 True [\d.]+\ndone\n"),
        ("kmeans.md", r"\(20, 2\) \(3,\)\n"),
    ],
)
def test_the_python_examples_run(home, tmp_path, page, expected):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (tmp_path / "my.txt").write_bytes(prose(20_000))
    output = subprocess.check_output([sys.executable, "-c", example[1]], cwd=tmp_path, text=True)
    assert re.fullmatch(expected, output)
