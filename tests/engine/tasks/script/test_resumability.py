"""Which commands are known, from their source, to have no way to resume."""

import shlex

import pytest

from gputui.engine.tasks.script.resumability import surely_cannot_resume
from support.scripts import SCRIPTS

FILES = {
    "plain.py": "import os, torch\nfrom parts.model import net",
    "parts/model.py": "import numpy\nfrom . import model",
    "deep.py": "from parts import fit",
    "parts/fit.py": "def fit():\n    import lightning",
    "wrapped.py": "from some_library import run",
    "spawns.py": "import os\nos.system('python deep.py')",
    "broken.py": "def (",
    "plain.sh": "#!/bin/sh\nset -e\nLR=1 python plain.py \\\n --lr 2 # all\n",
    "deep.sh": "#!/bin/bash\npython plain.py && python deep.py",
}


@pytest.mark.parametrize(
    ("command", "cannot"),
    [
        ("python -u plain.py --lr 3", True),
        ("torchrun --nproc-per-node 2 plain.py", True),
        ("python -m parts.model", True),
        ("python -c 'import time; time.sleep(9)'", True),
        ("sh -c 'echo hello; sleep 9'", True),
        ("./plain.sh", True),
        (f"python {SCRIPTS}/char_gpt.py", True),
        ("python deep.py", False),
        ("bash deep.sh", False),
        ("python wrapped.py", False),
        ("python spawns.py", False),
        ("python broken.py", False),
        ("python -m installed.trainer", False),
        ("sh -c 'cd elsewhere && python plain.py'", False),
        ("make train", False),
        (f"python {SCRIPTS}/trainer_lm.py", False),
        (f"python {SCRIPTS}/keras_fit.py", False),
        (f"python {SCRIPTS}/numpy_loop_with_module.py", False),
    ],
)
def test_only_a_command_that_was_read_whole_is_ruled_out(tmp_path, command, cannot):
    (tmp_path / "parts").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    assert surely_cannot_resume(shlex.split(command), tmp_path) == cannot
