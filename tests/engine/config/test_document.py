import pytest

from gputui import sample_data
from gputui.engine import tasks
from gputui.engine.config import document, keys
from gputui.engine.errors import InputError
from gputui.engine.tasks.lm.config import LMConfig

TEXT = "# caf\xe9\nseed = 3\n[optimizer]\nlr = 0.5  # mine\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "c.toml"
    path.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert document.read(path) == {"seed": 3, "optimizer.lr": 0.5}


def test_a_written_config_reads_back_whole(tmp_path):
    config = keys.build(
        LMConfig, {"train.epochs": 2, "data.train": ('/a "b"\\c.txt',), "optimizer.lr": 1e-7}
    )
    document.write(tmp_path / "c.toml", config, tasks.get("lm"))
    assert keys.build(LMConfig, document.read(tmp_path / "c.toml")) == config


@pytest.mark.parametrize(
    "text",
    [
        "[train]\nepochs = 2\n[optimizer]\nlr = 0.5  # mine\n",
        "train.epochs = 2\noptimizer.lr = 0.5  # mine\n",
        '"train.epochs" = 2\n"optimizer.lr" = 0.5  # mine\n',
        "train = { epochs = 2 }\noptimizer = { lr = 0.5 }  # mine\n",
    ],
)
def test_an_update_keeps_comments_and_drops_the_other_limit(tmp_path, text):
    path = tmp_path / "c.toml"
    path.write_text(text)
    changes = {"optimizer.lr": 0.25, "train.steps": 9, "seed": 1}
    document.update(path, changes)
    assert document.read(path) == changes
    assert "# mine" in path.read_text()


def test_paths_in_a_file_start_from_its_folder(tmp_path):
    (tmp_path / "c.toml").write_text('data.train = "my.txt"')
    assert document.read(tmp_path / "c.toml") == {"data.train": (str(tmp_path / "my.txt"),)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nsteps = \n", "not valid TOML.*line 2"),
        ("[train]\nstpes = 1\n", "c.toml: unknown key 'train.stpes': did you mean train.steps"),
        ('[train]\nsteps = "ten"\n', "c.toml: train.steps must be"),
        ("#" * (document.MAX_BYTES + 1), "the limit for a config file"),
    ],
    ids=["syntax", "key", "type", "size"],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        document.read(tmp_path / "c.toml")


@pytest.mark.parametrize("name", ["demo.toml", "transformer.toml"])
def test_the_sample_configs_are_valid(name):
    assert keys.build(LMConfig, document.read(sample_data.path(name))) != keys.build(LMConfig, {})
