"""Loads gputui's agent as Python starts, and then the `sitecustomize` that this one hides.

`gputui run` puts this folder first on PYTHONPATH. Any version of Python may import this file.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load_agent() -> None:
    import importlib.util

    folder = os.path.dirname(_HERE)
    spec = importlib.util.spec_from_file_location(
        "_gputui_agent", os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("_gputui_agent.frameworks").attach_on_import()


def _run_hidden_sitecustomize() -> None:
    import importlib.machinery
    import importlib.util

    others = [path for path in sys.path if os.path.abspath(path) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if os.environ.get("GPUTUI_AGENT_FOLDER"):
    try:
        _load_agent()
    except Exception as error:
        sys.stderr.write("gputui cannot watch this process: " + repr(error) + "\n")
_run_hidden_sitecustomize()
