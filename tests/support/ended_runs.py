"""Makes the folder of a run that has ended, with no worker."""

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.data import Texts


def ended_run(name, corpus, settings=None, *, notices=(), **heartbeat):
    config = keys.build(LMConfig, {"data.train": (str(corpus),)} | (settings or {}))
    spec = RunSpec(config, Texts.prepare(config.data, None))
    with RunFolder.create(name, spec, exact=True, notices=notices) as (folder, _):
        status.update(folder.heartbeat, **{"state": "done", "model": "mlstm"} | heartbeat)
    return client.Run(folder)
