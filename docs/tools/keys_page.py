"""Writes docs/reference/keys.md from the declarations of the dashboard's keys."""

from pathlib import Path

from textual.binding import Binding

from gputui.tui import keys
from gputui.tui.keys.contexts import CONTEXTS

PAGE = Path(__file__).parents[1] / "reference" / "keys.md"

HEAD = """\
# Keys

The [dashboard](../guide/dashboard.md)'s footer shows the keys that matter most. `?` lists all the
keys of the current screen, and `:` finds one by its name or its meaning. The names in the tables
are for [remapping](#remapping).
"""

NOTES = {
    "Every screen": "![The command palette](../images/palette.svg)",
    "Lists and panels": "The mouse works too. In most terminals, hold shift to select text.",
    "The list of runs": "![The list of runs](../images/list.svg)",
    "A run": "![A run](../images/run.svg)\n\nA run offers only the keys that suit its kind.",
    "The clusters": "![The clusters of a k-means run](../images/clusters.svg)",
    "The logs": "Here `n` goes to the next match, and does not start a new run.",
    "A chart": "![A chart](../images/chart.svg)\n\n"
    "A comparison of runs has the same keys, except those for towers and batches.",
    "The GPUs": "![The GPUs' screen, with simulated cards](../images/gpus.svg)\n\n"
    "The cards and the users in this picture are simulated.",
    "A decision": "![A round's decision](../images/decision.svg)",
    "Forms": "![The form for a new run](../images/new-run.svg)",
    "Help and other dialogs": "![The help](../images/help.svg)",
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
"""


def row(binding: Binding) -> str:
    pressed = " ".join(f"`{keys.label(name)}`" for name in binding.key.split(","))
    name = f"`{binding.id}`" if binding.id else ""
    return f"| {pressed} | {binding.tooltip} | {name} |"


def page() -> str:
    sections = [HEAD]
    for context in CONTEXTS:
        bindings = [
            b for b in context.bindings if context is CONTEXTS[0] or b not in keys.EVERYWHERE
        ]
        if bindings:
            note = [NOTES[context.title], ""] if context.title in NOTES else []
            table = ["| key | does | name |", "|---|---|---|", *map(row, bindings)]
            sections.append("\n".join([f"## {context.title}", "", *note, *table, ""]))
    return "\n".join([*sections, TAIL])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
