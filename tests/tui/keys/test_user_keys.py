import pytest

from gputui.engine.errors import InputError
from gputui.tui.keys import user_keys


@pytest.fixture
def write(config_home):
    def write(text, encoding="utf-8"):
        config_home.mkdir(parents=True, exist_ok=True)
        (config_home / "keys.toml").write_bytes(text.encode(encoding))

    return write


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ('"P"', "P"),
        ('"shift+p"', "P"),
        ('["F2", "Ctrl+X", "f2"]', "f2,ctrl+x"),
        ('["!", ",", "dollar_sign"]', "exclamation_mark,comma,dollar_sign"),
        ('["del", " "]', "delete,space"),
    ],
)
def test_keys_are_spelled_as_people_write_them(write, written, read):
    write(f"pause = {written}")
    assert user_keys.load() == {"pause": read}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(write, encoding):
    write('pause = "P"\r\nstop = "S"\r\n', encoding)
    assert user_keys.load() == {"pause": "P", "stop": "S"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('puase = "x"', "no key is named 'puase'; did you mean 'pause'"),
        ('pause = "ctl+x"', r"'ctl\+x' names no key; did you mean 'ctrl\+x'"),
        ('pause = ""', "names no key"),
        ("pause = 1", "pause needs a key in quotes"),
        ("pause = []", "pause needs a key in quotes"),
        ("pause = x", "line 1"),
        ('pause = "s"', r"s would be both pause and stop \(a run\)"),
        ('pause = "j"', "j would be both pause and down"),
        ('pause = "ctrl+i"', "tab would be both pause and panel"),
        ('pause = "X"\nhelp = "X"', "X would be both pause and help"),
        ('stop = "ctrl+c"', r"ctrl\+c would be both stop and quit"),
    ],
)
def test_an_error_is_named_with_its_file(write, text, message):
    write(text)
    with pytest.raises(InputError, match=rf"keys\.toml is not used.*{message}"):
        user_keys.load()


def test_keys_of_different_screens_do_not_clash(write):
    write('open = "p"')
    assert user_keys.load() == {"open": "p"}


async def test_swapped_keys_work_and_the_footer_help_and_palette_follow(write, record, dashboard):
    write('stop = "l"\nrate = "s"\nhelp = ["f1", "{"]\nno = "x"')
    async with dashboard(record().three_rounds().run, (100, 24)) as viewer:
        await viewer.sees("l stop c chart a ask e edit L logs s learning rate", "KeyLine")
        await viewer.press("question_mark", "l")
        await viewer.sees("Stop prose?")
        await viewer.sees("y yes x no")
        await viewer.press("x", "f1")
        await viewer.sees("s set the learning rate")
        await viewer.sees("f1 { show this help")
        await viewer.press("escape", "colon")
        await viewer.sees("set the learning rate s")


async def test_the_file_is_followed_live_and_a_bad_one_leaves_the_defaults(
    write, record, dashboard, quick_polls
):
    async with dashboard(record().three_rounds().run) as viewer:
        await viewer.sees("s stop", "KeyLine")
        write('stop = "X"')
        await viewer.sees("X stop", "KeyLine")
        write('stop = "X"\npause = "r"')
        await viewer.sees("r would be both pause and reload", "Toast")
        await viewer.sees("s stop", "KeyLine")
        await viewer.press("s")
        await viewer.sees("Stop prose?")
