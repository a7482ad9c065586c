"""Sentence pairs: from a user's files to vocabularies and padded batches.

Text goes `reading` → `columns` → `sentences` → `sieve` → `preparing`, and is then a `Bitext`:
a small record of files in the cache. `shapes` and `plan` make batches of those.
"""

from gputui.engine.tasks.translation.data.batches import Pairs, Plan, Training
from gputui.engine.tasks.translation.data.eval_sentences import EvalSentences
from gputui.engine.tasks.translation.data.lengths import Lengths
from gputui.engine.tasks.translation.data.record import Bitext
from gputui.engine.tasks.translation.data.sentences import read_test_set
from gputui.engine.tasks.translation.data.shapes import Shape
from gputui.engine.tasks.translation.data.subwords import Subwords
from gputui.engine.tasks.translation.data.text_files import read_lines
from gputui.engine.tasks.translation.data.vocabulary import END, PAD, START, UNK, Vocabulary, Words

__all__ = [
    "END",
    "PAD",
    "START",
    "UNK",
    "Bitext",
    "EvalSentences",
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
