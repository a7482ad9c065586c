"""Simulated cards that real workers, the real command and other users all see.

The cards are in a JSON file that SIMULATED_CARDS names, and `box_site/sitecustomize.py` puts them
behind NVML in each new process. The toy task and scripts run on them. In a test:

    box = Box.install(monkeypatch, tmp_path, 4)
    box.change(2, running={NO_PID: 10 * GIB}, used=10 * GIB)    # a stranger's process on GPU 2

By hand, from the repository's root:

    export PYTHONPATH=$PYTHONPATH:$PWD/tests:$PWD/tests/support/box_site
    python -m support.box /tmp/cards.json 4
    export SIMULATED_CARDS=/tmp/cards.json GPUTUI_TASKS=support.toy_task
    gputui train --set data.table=TABLE.npy --towers 2

A worker does not appear on its cards unless a test puts its pid there.
"""

import json
import os
import sys
from pathlib import Path

import pynvml

from support import cards as simulated

VARIABLE = "SIMULATED_CARDS"
PATH = os.pathsep.join([str(Path(__file__).parent / "box_site"), str(Path(__file__).parents[1])])


class Box:
    """The file of cards. Each card is a dictionary of `support.cards.Card`'s fields."""

    def __init__(self, path, count, **fields):
        self.path = Path(path)
        self._cards = [{"uuid": card.uuid, **fields} for card in simulated.make(count)]
        self._write()

    @classmethod
    def install(cls, monkeypatch, folder, count, **fields):
        """Shows `count` cards to this process and to all that it starts."""
        box = cls(Path(folder) / "cards.json", count, **fields)
        monkeypatch.setenv(VARIABLE, str(box.path))
        monkeypatch.setenv("PYTHONPATH", PATH, prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        attach(monkeypatch.setattr, box.path)
        return box

    @property
    def uuids(self):
        return [card["uuid"] for card in self._cards]

    def change(self, index, **fields):
        self._cards[index] |= fields
        self._write()

    def _write(self):
        draft = self.path.with_suffix(".part")
        draft.write_text(json.dumps(self._cards))
        draft.chmod(0o644)
        draft.replace(self.path)


def attach(replace, path):
    """Has this process's NVML answer from the file, which it reads again before each query."""
    cards = []

    def read():
        cards[:] = [_card(**fields) for fields in json.loads(Path(path).read_bytes())]

    simulated.put_behind_nvml(replace, cards)
    replace(pynvml, "nvmlInit", read)


def _card(running=(), capability=(9, 0), **fields):
    by_pid = {int(pid): used for pid, used in dict(running).items()}
    return simulated.Card(running=by_pid, capability=tuple(capability), **fields)


if __name__ == "__main__":
    Box(sys.argv[1], int(sys.argv[2]))
