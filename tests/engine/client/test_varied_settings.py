from gputui.engine import client
from gputui.engine.client.varied_settings import VariedSettingsReader
from support.ended_runs import ended_run


async def test_only_settings_that_differ_are_kept_and_a_commands_options_count(home, corpus):
    reader = VariedSettingsReader()
    ended_run("a", corpus, command="python train.py --lr=3e-4 --amp --data 'my set' size=2 --n 1")
    assert list((await reader.read(await client.list_runs())).values()) == [{}]
    command = "python train.py --lr 0.1 --amp --data=other size=3 --n=1"
    ended_run("b", corpus, {"seed": 7}, command=command)
    assert list((await reader.read(await client.list_runs())).values()) == [
        {"--lr": 0.1, "--data": "other", "size": 3, "seed": 7},
        {"--lr": 3e-4, "--data": "my set", "size": 2, "seed": 0},
    ]
