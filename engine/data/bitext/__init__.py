"""Sentence pairs: from a user's files to vocabularies and padded batches.

Text goes `reading` → `columns` → `sentences` → `sieve` → `preparing`, and is then a `Bitext`:
a small record of files in the cache. `shapes` and `plan` make batches of those.
"""

from gputui.engine.data.bitext.held import Held
from gputui.engine.data.bitext.lengths import Lengths
from gputui.engine.data.bitext.plan import Pairs, Plan, Training
from gputui.engine.data.bitext.reading import read_lines
from gputui.engine.data.bitext.record import Bitext
from gputui.engine.data.bitext.sentences import read_test_set
from gputui.engine.data.bitext.shapes import Shape
from gputui.engine.data.bitext.subwords import Subwords
from gputui.engine.data.bitext.vocabulary import END, PAD, START, UNK, Vocabulary, Words

__all__ = [
    "END",
    "PAD",
    "START",
    "UNK",
    "Bitext",
    "Held",
    "Lengths",
    "Pairs",
    "Plan",
    "Shape",
    "Subwords",
    "Training",
    "Vocabulary",
    "Words",
    "read_lines",
    "read_test_set",
]
