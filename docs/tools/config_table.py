"""Rewrites the table in docs/reference/settings.md from the schema."""

from pathlib import Path

from gputui.engine.config import keys as config_keys

PAGE = Path(__file__).parents[1] / "reference" / "settings.md"
HEADING = "| key | default | changes | meaning |\n|---|---|---|---|\n"


def page() -> str:
    rows = [
        f"| `{key.name}` | {'sized' if key.sized else key.shown_default} | {key.when} "
        f"| {key.meta.description} ({key.expects}) |\n"
        for key in config_keys.every().values()
    ]
    return PAGE.read_text().partition(HEADING)[0] + HEADING + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
