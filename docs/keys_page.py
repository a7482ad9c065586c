"""Writes keys.md from the keys' declarations. screenshot.py runs this, and draws the pictures."""

from pathlib import Path

from textual.binding import Binding

from gputui.tui import keys
from gputui.tui.keys.contexts import CONTEXTS

PAGE = Path(__file__).with_name("keys.md")

HEAD = """\
# Keys

The footer shows the few that matter most. `?` lists all the keys of the screen that is showing, and
`:` finds one by its name or its meaning. The names in the tables are for [remapping](#remapping).
"""

NOTES = {
    "Every screen": "![The command palette](screens/palette.svg)",
    "Lists and panels": "The mouse works too. In most terminals, hold shift to select text.",
    "The list of runs": "![The list of runs](screens/list.svg)",
    "A run": "![A run](screens/run.svg)\n\nA run offers only the keys that suit its kind.",
    "A chart": "![A chart](screens/chart.svg)\n\n"
    "A comparison has the same keys, less those for towers and batches. See [charts](charts.md).",
    "The GPUs": "![The GPUs' screen, with simulated cards](screens/gpus.svg)\n\n"
    "The cards in this picture are simulated.",
    "A decision": "![A round's decision](screens/decision.svg)",
    "Forms": "![The form for a new run](screens/new-run.svg)",
    "Help and other dialogs": "![The help](screens/help.svg)",
}

TAIL = """\
## Remapping

Give a name its key, or a list of keys, in `~/.config/gputui/keys.toml` (under `$XDG_CONFIG_HOME`
if that is set):

```toml
pause = "P"
stop = ["ctrl+x", "f8"]
```

- A key is a character, or a name such as `space`, `esc`, `pgup`, `f2` or `ctrl+x`. It replaces
  all of that name's default keys.
- An open dashboard follows the file within a second. So do its footer, help and palette.
- If a name or a key is unknown, or one key would do two things on one screen, the dashboard says
  which, and uses the defaults throughout.
- `ctrl+c` is fixed, and so are the keys of text fields (`enter` among them) and of the palette.

## This page

`.venv/bin/python docs/screenshot.py` runs each demo in a temporary folder, draws the pictures from
them, and writes this page. `docs/keys_page.py` writes the page alone.
"""


def row(binding: Binding) -> str:
    pressed = " ".join(f"`{keys.label(name)}`" for name in binding.key.split(","))
    name = f"`{binding.id}`" if binding.id else ""
    return f"| {pressed} | {binding.tooltip} | {name} |"


def page() -> str:
    sections = [HEAD]
    for place in CONTEXTS:
        own = [b for b in place.own if place is CONTEXTS[0] or b not in keys.EVERYWHERE]
        if own:
            note = [NOTES[place.title], ""] if place.title in NOTES else []
            table = ["| key | does | name |", "|---|---|---|", *map(row, own)]
            sections.append("\n".join([f"## {place.title}", "", *note, *table, ""]))
    return "\n".join([*sections, TAIL])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
