import pytest

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.io import user_code
from gputui.engine.tasks.lm.config import LMConfig


def recorded(folder, files, settings, before=None):
    for name, source in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(source if isinstance(source, bytes) else source.encode())
    return tasks.get("lm").record_code(keys.build(LMConfig, keys.check(settings, folder)), before)


def test_a_model_is_recorded_with_what_it_imports_from_its_folder_and_nothing_runs(tmp_path):
    files = {
        "net.py": "import os, engine\nraise SystemExit\ndef build():\n    from parts import a\n",
        "engine.py": "",
        "parts/__init__.py": "",
        "parts/a.py": "from . import b\nfrom .c import thing\n",
        "parts/b.py": "import engine",
        "parts/c.py": "",
    }
    found = recorded(tmp_path, files | {"unrelated.py": "?"}, {"model.name": "net.py:build"})
    assert found == {str(tmp_path / name): source for name, source in files.items()}

    (tmp_path / "parts/c.py").unlink()
    again = recorded(tmp_path, {"engine.py": "x = 1"}, {"model.name": "net.py"}, found)
    assert again == found | {str(tmp_path / "engine.py"): "x = 1"}
    assert user_code.edited_files(found) == ["engine.py"]
    config = keys.build(LMConfig, keys.check({"model.name": "net.py"}, tmp_path))
    assert user_code.record(config.model.own, (), found, same_model=True) == found


def test_a_byte_order_mark_and_crlf_make_no_difference(tmp_path):
    saved = "\ufeffdef build():\r\n    return 'é'\r\n".encode()
    (source,) = recorded(tmp_path, {"net.py": saved}, {"model.name": "net.py"}).values()
    assert source == "def build():\n    return 'é'\n"


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ("\ndef build(:", {"model.name": "a.py:build"}, "a.py, line 2"),
        ("def make(): pass", {"model.name": "a.py:build"}, "no function named build"),
        ("", {"model.name": "b.py:build"}, "b.py: No such file"),
        ("", {"model.name": "resnet"}, "file.py:function"),
        ("x = 1".encode("utf-16"), {"model.name": "a.py:x"}, "UTF-8"),
        ("#" * (user_code.MAX_BYTES + 1), {"model.name": "a.py:x"}, "the limit"),
        ("def on_step(run): pass", {"train.hooks": "a.py"}, "has no hook"),
        ("after_pass = 0\ndef after_bach(run): 0", {"train.hooks": "a.py"}, "mean after_batch"),
    ],
    ids=range(8),
)
def test_what_shows_without_running_the_code_is_refused(tmp_path, source, settings, cause):
    with pytest.raises(InputError, match=cause):
        recorded(tmp_path, {"a.py": source}, settings)
