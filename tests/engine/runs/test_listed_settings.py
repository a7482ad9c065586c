from gputui.engine.client.run_list import RunListReader
from support.ended_runs import ended_run


async def test_a_commands_options_are_settings_and_other_tasks_keys_are_not(home, corpus):
    command = "python train.py --lr=3e-4 --layers 2 --amp --data 'my set' model.size=big --fast"
    ended_run("a", corpus, command=command)
    reader = RunListReader()
    (settings,) = (await reader.read_settings(await reader.read())).values()
    options = {"--lr": 3e-4, "--layers": 2, "--amp": True, "--data": "my set", "--fast": True}
    assert (options | {"model.size": "big"}).items() <= settings.items()
    assert "model.width" in settings and "kmeans.k" not in settings
