"""The commands that test a model on new data: translate and evaluate."""

import asyncio
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer import Option

from gputui.engine import client
from gputui.engine.config import keys
from gputui.engine.target_reports import TargetReport
from gputui.tui import class_table, formats
from gputui.tui.cli import options
from gputui.tui.cli.output import (
    print_bytes,
    print_json,
    print_notices,
    print_stderr,
    print_text,
    show_preparation,
)

commands = typer.Typer()

_PRINTED_CLASSES = 20

Beam = Annotated[int | None, Option(metavar="N", help="The beam's width; 1 is greedy.")]
BeamSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="beam.KEY=VALUE", help="Penalties and limits; see `gputui keys`."),
]
EvaluateSettings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="A beam key, or a corpus's data.field or data.format."
    ),
]
Average = Annotated[
    int | None,
    Option(metavar="N", help="Average the last N checkpoints, as `--from A,B` does those named."),
]
Ensemble = Annotated[
    list[str] | None,
    Option(metavar="RUN[@CKPT]", help="A further model with the same vocabulary; repeat it."),
]


def _model_arguments(
    beam: int | None,
    settings: list[str] | None,
    checkpoint: str,
    average: int | None,
    ensemble: list[str] | None,
) -> dict[str, Any]:
    """Turn the flags that choose and configure the model into the client's keyword arguments."""
    if average is not None and checkpoint != "best":
        raise client.InputError("--average and --from both choose checkpoints: give one of them")
    return {
        "settings": keys.parse(settings or ()) | ({} if beam is None else {"beam.width": beam}),
        "checkpoint": checkpoint if average is None else f"last:{max(average, 0)}",
        "ensemble": ensemble or (),
    }


@commands.command()
def translate(
    run: options.RunName,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A sentence on each line; - is stdin.")
    ] = Path("-"),
    beam: Beam = None,
    n_best: Annotated[
        int | None,
        Option(
            "--n-best",
            "--nbest",
            metavar="N",
            help="Up to N lines for each: its number, a score and a translation, split by tabs.",
        ),
    ] = None,
    settings: BeamSettings = None,
    checkpoint: options.From = "best",
    average: Average = None,
    ensemble: Ensemble = None,
    gpu: options.Gpu = None,
) -> None:
    """Translate a file, or stdin: a line out for each line in.

    Empty lines stay empty. The run may be training meanwhile.

    \b
    gputui translate my-run test.es > test.en
    echo 'hola' | gputui translate my-run --n-best 3
    """
    model = _model_arguments(beam, settings, checkpoint, average, ensemble)
    piped = file == Path("-")

    async def work() -> client.Answer:
        opened = await client.open_run(run)
        if piped and sys.stdin and sys.stdin.isatty():
            print_stderr("type a sentence on each line, then Ctrl-D")
        return await opened.translate(
            Path("/dev/stdin") if piped else file,
            n_best=1 if n_best is None else n_best,
            gpu=gpu,
            **model,
        )

    translations = print_notices(asyncio.run(work())).translations
    lines = [best[0].text for best in translations]
    if n_best is not None:
        lines = [
            f"{number}\t{candidate.score:.4f}\t{candidate.text}"
            for number, best in enumerate(translations, 1)
            for candidate in best
        ]
    for line in lines:
        if sys.stdout.isatty():
            print_text(line)
        else:
            print_bytes(line.encode() + b"\n")


@commands.command()
def evaluate(
    run: options.RunName,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            help="Data as `train` takes it. For translation also a source, then its references.",
        ),
    ],
    json: options.Json = False,
    beam: Beam = None,
    settings: EvaluateSettings = None,
    checkpoint: options.From = "best",
    average: Average = None,
    ensemble: Ensemble = None,
    gpu: options.Gpu = None,
) -> None:
    """Score a run's model on held-out data.

    It gives the loss, with the model's metrics and a confusion matrix, or with BLEU, chrF and TER.
    A byte model scores several files as one text, and predicts every byte but the first once. A
    token model scores the tokens that it would train on.

    \b
    gputui evaluate my-lm held-out.txt
    gputui evaluate my-run test.es test.en --beam 12
    gputui evaluate my-run test.parquet --set data.columns=es,en
    """
    model = _model_arguments(beam, settings, checkpoint, average, ensemble)

    async def score() -> client.Answer:
        opened = await client.open_run(run)
        with show_preparation() as on_progress:
            return await opened.evaluate(files, gpu=gpu, on_progress=on_progress, **model)

    answer = print_notices(asyncio.run(score()))
    if json:
        print_json(answer.scores | {"step": answer.step})
    else:
        print_text(f"{describe_scores(answer.scores)}, with the weights of step {answer.step:,}")
        for report in msgspec.convert(answer.scores.get("targets", []), list[TargetReport]):
            _print_report(report.shortened(_PRINTED_CLASSES))


def _print_report(report: TargetReport) -> None:
    verdict = ": no better than guessing" if report.beats_guess is False else ""
    print_text("")
    print_text(report.describe() + verdict)
    if advice := report.advice():
        print_text(advice)
    if note := class_table.selection_note(report):
        print_text(f"{note}; --json has more")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in class_table.table_lines(report, width):
        print_text(line)


def describe_scores(scores: dict[str, Any]) -> str:
    """Put an evaluation's scores into words. Scores of no known kind are listed by name."""
    loss = formats.loss(scores.get("loss"))
    if "signatures" in scores:
        lines = [
            f"{formats.metric_title(name):4} {scores[name]:6.2f}  {scores['signatures'][name]}"
            for name in ("bleu", "chrf", "ter")
        ]
        return "\n".join([*lines, f"loss {loss} nats/token on {scores['sentences']:,} sentences"])
    if "bits_per_byte" in scores and "bytes" in scores:
        bits = formats.loss(scores["bits_per_byte"])
        return f"loss {loss} nats/byte ({bits} bits/byte) on {scores['bytes']:,} bytes"
    if "perplexity" in scores:
        perplexity, bits = (formats.loss(scores[name]) for name in ("perplexity", "bits_per_byte"))
        return (
            f"loss {loss} nats/token (perplexity {perplexity}, {bits} bits/byte) "
            f"on {scores['tokens']:,} tokens"
        )
    listed = ", ".join(
        f"{name} {value:.4g}" if isinstance(value, int | float) else f"{name} {value}"
        for name, value in scores.items()
        if name not in ("labels", "targets") and value is not None
    )
    return f"{listed} on {scores['labels']:,} labels" if "labels" in scores else listed
