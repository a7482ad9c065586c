"""Which commands are known, from their source, to have a way to resume or none."""

import shlex

import pytest

from gputui.engine.tasks.script.resumability import judge_source
from support.scripts import SCRIPTS

FILES = {
    "plain.py": "import os, torch\nfrom parts.model import net",
    "parts/model.py": "import numpy\nfrom . import model",
    "deep.py": "from parts import fit",
    "parts/fit.py": "def fit():\n    import lightning",
    "wrapped.py": "from some_library import run",
    "spawns.py": "import os\nos.system('python deep.py')",
    "mixed.py": "import subprocess, some_library\nfrom parts import fit",
    "broken.py": "def (",
    "plain.sh": "#!/bin/sh\nset -e\nLR=1 python plain.py \\\n --lr 2 # all\n",
    "deep.sh": "#!/bin/bash\npython plain.py && python deep.py",
}


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("python -u plain.py --lr 3", "no"),
        ("torchrun --nproc-per-node 2 plain.py", "no"),
        ("python -m parts.model", "no"),
        ("python -c 'import time; time.sleep(9)'", "no"),
        ("sh -c 'echo hello; sleep 9'", "no"),
        ("./plain.sh", "no"),
        ("sh -c 'while :; do echo working; sleep 1; done'", "no"),
        ("sh -c 'for n in 1 2; do python deep.py; done'", "likely"),
        ("python mixed.py", "likely"),
        (f"python {SCRIPTS}/char_gpt.py", "no"),
        ("python deep.py", "likely"),
        ("bash deep.sh", "likely"),
        ("python wrapped.py", "unknown"),
        ("python spawns.py", "unknown"),
        ("python broken.py", "unknown"),
        ("python -m installed.trainer", "unknown"),
        ("sh -c 'cd elsewhere && python plain.py'", "unknown"),
        ("make train", "unknown"),
        (f"python {SCRIPTS}/trainer_lm.py", "likely"),
        (f"python {SCRIPTS}/keras_fit.py", "likely"),
        (f"python {SCRIPTS}/numpy_loop_with_module.py", "likely"),
    ],
)
def test_only_a_command_that_was_read_whole_is_ruled_out(tmp_path, command, verdict):
    (tmp_path / "parts").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    assert judge_source(shlex.split(command), tmp_path) == verdict
