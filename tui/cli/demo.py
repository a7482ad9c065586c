"""`gputui demo`."""

from pathlib import Path

import typer

from gputui import sample_data
from gputui.engine import client, files
from gputui.engine.config import keys
from gputui.tui.cli import options
from gputui.tui.cli.attach import Attachment, attach

commands = typer.Typer()

_TOWERS = 2


@commands.command()
def demo(
    name: options.Name = None,
    towers: options.Towers = None,
    gpus: options.Gpus = None,
    cpu: options.Cpu = False,
    settings: options.Settings = None,
    headless: options.Headless = False,
    detach: options.Detach = False,
) -> None:
    """Watch a small model learn English on two towers.

    It trains on the language reference that ships with Python, so nothing is downloaded. The
    starting rate is too bold on purpose: watch the gate reject a round, go back and halve it.
    It uses GPUs where two are idle, and otherwise the CPU.
    """

    async def start(on_progress: client.OnProgress) -> Attachment:
        count = _TOWERS if towers is None and gpus is None else towers
        on_cpu = cpu or (gpus is None and not await client.gpus_ready(count or _TOWERS))
        run = await client.train(
            _language_reference(),
            name=name,
            devices=options.devices(count, gpus, on_cpu),
            config=sample_data.path("demo.toml"),
            settings=keys.parse(settings or ()),
            on_progress=on_progress,
        )
        return Attachment(run, owned=True)

    attach(start, headless=headless, detach=detach)


def _language_reference() -> Path:
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise client.InputError(
            "this Python was installed without pydoc_data, which holds the demo's text"
        ) from None
    # Left as it is, the model would spend itself on line breaks and the rules of ASCII tables.
    paragraphs = [" ".join(p.split()) for text in topics.values() for p in text.split("\n\n")]
    prose = "\n".join(paragraph for paragraph in paragraphs if not paragraph.startswith("+--"))
    path = files.home() / "demo.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(path, prose.encode(), durable=False)
    return path
