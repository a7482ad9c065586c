"""Redraws the pictures in docs/images/ from real runs of the demos, and rewrites the page of keys.

It takes a few minutes. The pictures on the page of keys come from the `lm` demo.

    .venv/bin/python docs/tools/screenshot.py [lm] [translation] [kmeans] [script]

Textual's own export leaves braille and borders to the reader's fonts, which seldom fit the grid.
Here they are drawn as shapes, and each word is placed on its own cell.
"""

import asyncio
import itertools
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from html import escape
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.color import Color
from textual.app import App

from gputui.engine import client
from gputui.tui.app import Dashboard

ROOT = Path(__file__).parents[2]
IMAGES = ROOT / "docs" / "images"
SIZE = (120, 34)

# Each picture on the page of keys, and the keys that lead to it from the one before.
TOUR = (
    ("run", []),
    ("help", ["question_mark"]),
    ("palette", ["escape", "colon"]),
    ("decision", ["escape", "enter"]),
    ("list", ["escape", "escape"]),
    ("chart", ["c", "s", "left_square_bracket"]),
    ("new-run", ["escape", "n"]),
    ("gpus", ["escape", "g"]),
)

WIDTH, HEIGHT, MARGIN = 9, 18, 10
FONT = "'DejaVu Sans Mono',Menlo,Consolas,monospace"

# Paths from the top left corner of a cell.
STROKES = {
    "─": "m0 9h9",
    "│": "m4.5 0v18",
    "┤": "m4.5 0v18m0 -9h-4.5",
    "┬": "m0 9h9m-4.5 0v6",
    "└": "m4.5 0v9h4.5",
    "╭": "m4.5 18v-4.5q0 -4.5 4.5 -4.5",
    "╮": "m4.5 18v-4.5q0 -4.5 -4.5 -4.5",
    "╰": "m4.5 0v4.5q0 4.5 4.5 4.5",
    "╯": "m4.5 0v4.5q0 4.5 -4.5 4.5",
}
FILLS = {"━": "m0 7.5h9v3h-9z"} | {
    block: f"m0 18h9v-{HEIGHT * eighths / 8}h-9z" for eighths, block in enumerate("▁▂▃▄▅▆▇█", 1)
}
BRAILLE_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))


def picture(app: App[None]) -> str:
    """Draws the app's screen as SVG."""
    frame = app.screen._compositor.render_full_update(simplify=True)
    shapes = []
    for row, strips in enumerate(frame.strips):
        column = 0
        for text, style, _ in itertools.chain.from_iterable(strips):
            ink, paper = _hex(style.color), _hex(style.bgcolor)
            if style.reverse:
                ink, paper = paper, ink
            x, y, cells = column * WIDTH, row * HEIGHT, cell_len(text)
            if paper != app.theme_variables["background"].lower():
                box = f"M{x} {y}h{cells * WIDTH}v{HEIGHT}H{x}z"
                shapes.append(f'<path d="{box}" fill="{paper}"/>')
            shapes.extend(_shapes(text, x, y, ink, bool(style.bold)))
            if style.underline:
                shapes.append(f'<path d="M{x} {y + 16.5}h{cells * WIDTH}" stroke="{ink}"/>')
            column += cells
    width, height = app.size.width * WIDTH + 2 * MARGIN, app.size.height * HEIGHT + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{FONT}" font-size="15">',
            f'<rect width="100%" height="100%" rx="8" fill="{app.theme_variables["background"]}"/>',
            f'<g transform="translate({MARGIN} {MARGIN})">',
            *shapes,
            "</g></svg>\n",
        ]
    )


def _hex(color: Color | None) -> str:
    return color.get_truecolor().hex if color else "none"


def _shapes(text: str, left: int, y: int, ink: str, bold: bool) -> Iterator[str]:
    strokes, fills, dots = "", "", ""
    for match in re.finditer(r"[!-~]+|\S", text):
        word, x = match[0], left + cell_len(text[: match.start()]) * WIDTH
        if word in STROKES:
            strokes += f"M{x} {y}{STROKES[word]}"
        elif word in FILLS:
            fills += f"M{x} {y}{FILLS[word]}"
        elif "\u2800" <= word <= "\u28ff":
            for bit, (across, down) in enumerate(BRAILLE_DOTS):
                if ord(word) >> bit & 1:
                    dots += f"M{x + 2.25 + 4.5 * across} {y + 2.25 + 4.5 * down}h.01"
        else:
            paint = f'fill="{ink}"' + (' font-weight="bold"' if bold else "")
            place = f'x="{x}" y="{y + 14}" textLength="{cell_len(word) * WIDTH}"'
            yield f"<text {place} {paint}>{escape(word)}</text>"
    if strokes:
        yield f'<path d="{strokes}" fill="none" stroke="{ink}"/>'
    if fills:
        yield f'<path d="{fills}" fill="{ink}" shape-rendering="crispEdges"/>'
    if dots:
        yield f'<path d="{dots}" stroke="{ink}" stroke-width="2.6" stroke-linecap="round"/>'


async def wait_until(share_done: float, run: client.Run) -> None:
    status = await run.status()
    while not status.total_steps or status.step < share_done * status.total_steps:
        if not status.live:
            sys.exit(f"the demo is {status.state} at step {status.step}: {status.reason}")
        await asyncio.sleep(0.25)
        status = await run.status()


async def training(share_done: float, run: client.Run) -> str:
    """Captures the screen once `share_done` of the run's steps are finished."""
    await wait_until(share_done, run)
    app = Dashboard(run)
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause(1)
        return picture(app)


async def script(run: client.Run) -> str:
    """Steers the run first, which also scrolls the command's local paths out of the log."""
    for share_done, scale in ((0.5, 0.7), (0.6, 0.5), (0.7, 0.3)):
        await wait_until(share_done, run)
        await run.pause()
        await run.set({"script.lr_scale": scale})
        await run.resume()
    return await training(0.85, run)


async def language(run: client.Run) -> str:
    svg = await training(0.85, run)
    await run.pause()  # or it would end during the tour
    await tour(run)
    return svg


async def tour(run: client.Run) -> None:
    app = Dashboard(run)
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.pause(2)
        for name, presses in TOUR:
            with simulated_cards((await run.status()).pid) if name == "gpus" else nullcontext():
                await pilot.press(*presses)
                await pilot.pause(12 if name == "gpus" else 2)
                (IMAGES / f"{name}.svg").write_text(picture(app), encoding="utf-8")


@contextmanager
def simulated_cards(worker: int | None) -> Iterator[None]:
    """Installs the tests' simulated cards and users, so that the picture shows no real ones."""
    cards = runpy.run_path(str(ROOT / "tests/support/cards.py"))
    with pytest.MonkeyPatch.context() as patch:
        installed = cards["install"](patch, 8)
        for index, card in enumerate(installed):
            card.name = "Simulated"
            if index < 7:
                card.utilisation, card.watts = 99 - 11 * index, 640 - 70 * index
                card.used = (11 + 9 * index) * 2**30
                card.running = {cards["NO_PID"] + index if index > 1 else worker: card.used}
        cards["contain"](patch, False)
        make_lab = runpy.run_path(str(ROOT / "tests/support/lab.py"))["Lab"]
        with make_lab(patch, [card.uuid for card in installed], me="ada") as lab:
            lab.holds(None, [0, 1], 70, ends_in=12)
            lab.busy_day(tickets=5)
            yield


async def kmeans(run: client.Run) -> str:
    """Captures screens until the run ends, and returns the last one that shows a round."""
    app, last = Dashboard(run), ""
    async with app.run_test(size=SIZE) as pilot:
        while (status := await run.status()).live:
            shown = picture(app)
            if status.phase.startswith("round") and (await run.status()).live:
                last = shown
            await pilot.pause(0.5)
        await pilot.press("D")
        await app.workers.wait_for_complete([w for w in app.workers if w.node is app.screen])
        await pilot.press("down")
        await pilot.pause(1)
        (IMAGES / "clusters.svg").write_text(picture(app), encoding="utf-8")
    if status.state != "done" or not last:
        sys.exit(f"the demo is {status.state}, and no round was caught: {status.reason}")
    return last


Capture = Callable[[client.Run], Awaitable[str]]

DEMOS: dict[str, tuple[list[str], Capture, str]] = {
    "lm": (["demo"], language, "screenshot.svg"),
    "translation": (["demo", "translation"], partial(training, 0.5), "screenshot-translation.svg"),
    "kmeans": (["demo", "kmeans"], kmeans, "screenshot-kmeans.svg"),
    "script": (["demo", "script"], script, "screenshot-script.svg"),
}


async def capture_newest_run(capture: Capture) -> str:
    status, *_ = await client.list_runs()
    run = await client.open_run(status.name)
    try:
        return await capture(run)
    finally:
        await run.stop()


def main(names: list[str]) -> None:
    if unknown := set(names) - set(DEMOS):
        sys.exit(f"no demo {unknown.pop()!r}: give {' or '.join(DEMOS)}")
    for preference in ("GPUTUI_THEME", "NO_COLOR"):
        os.environ.pop(preference, None)
    runpy.run_path(str(Path(__file__).with_name("keys_page.py")), run_name="__main__")
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(
            GPUTUI_HOME=home, XDG_CONFIG_HOME=home, GPUTUI_QUEUE_FOLDER=f"{home}/queue"
        )
        os.environ.update(GPUTUI_ASCII="0", COLORTERM="truecolor")
        # The language model goes last, so that its list of runs has the others.
        for name in (name for name in reversed(DEMOS) if name in (names or DEMOS)):
            command, capture, target = DEMOS[name]
            subprocess.run([sys.executable, "-m", "gputui", *command, "--detach"], check=True)
            (IMAGES / target).write_text(asyncio.run(capture_newest_run(capture)), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
