import importlib
import pkgutil
import re
import runpy
from pathlib import Path

from textual.binding import Binding

import gputui.tui
from gputui.tui import keys
from gputui.tui.keys import user_keys
from gputui.tui.keys.contexts import CONTEXTS, REMAPPABLE

DOCS = Path(__file__).parents[3] / "docs"


def declared():
    """Every binding that a module of the dashboard holds, or that one of its classes binds."""
    for module in pkgutil.walk_packages(gputui.tui.__path__, "gputui.tui."):
        for value in vars(importlib.import_module(module.name)).values():
            ours = isinstance(value, type) and value.__module__ == module.name
            candidates = vars(value).get("BINDINGS", []) if ours else value
            for item in candidates if isinstance(candidates, list | tuple) else [candidates]:
                # SUBMIT binds nothing: it describes a text field's own key, for a footer.
                if isinstance(item, Binding) and item.id != keys.SUBMIT.id:
                    yield item


def test_every_declared_key_is_documented_under_a_name_of_its_own():
    page, bindings = (DOCS / "reference/keys.md").read_text(), set(declared())
    assert len(bindings) > 50
    for binding in bindings - {keys.INTERRUPT}:
        assert binding.id in REMAPPABLE, f"give {binding.id} a place in tui/keys/contexts.py"
        assert (binding.key, binding.action) == (
            REMAPPABLE[binding.id].key,
            REMAPPABLE[binding.id].action,
        )
        assert binding.tooltip
        assert f"| {binding.tooltip} | `{binding.id}` |" in page, "run docs/tools/keys_page.py"


def test_the_page_of_keys_is_the_declarations():
    generator = runpy.run_path(str(DOCS / "tools/keys_page.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run docs/tools/keys_page.py"


def test_no_screens_key_hides_one_of_every_screen():
    for context in CONTEXTS:
        active = set(keys.EVERYWHERE) & set(context.also_active)
        everywhere = {name for binding in active for name in binding.key.split(",")}
        if keys.HELP in context.also_active:
            for binding in set(context.bindings) - set(keys.EVERYWHERE):
                assert not everywhere & set(binding.key.split(",")), binding.id


def test_the_pages_example_works(config_home):
    config_home.mkdir(parents=True)
    page = (DOCS / "reference/keys.md").read_text()
    example = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    (config_home / "keys.toml").write_text(example)
    assert user_keys.load() == {"pause": "P", "stop": "ctrl+x,f8"}
