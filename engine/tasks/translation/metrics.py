"""Computes BLEU, chrF and TER with sacreBLEU."""

import itertools
import re
from collections.abc import Collection, Sequence

from sacrebleu.metrics import BLEU, CHRF, TER

_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def measure(
    translations: Sequence[str], references: Sequence[Sequence[str]], names: Collection[str]
) -> tuple[dict[str, float], dict[str, str]]:
    """Returns the scores and their signatures, by name. Each translation needs a reference."""
    text = "".join(texts[0] for texts in references)
    # The usual tokeniser would take a whole Chinese or Japanese sentence for one word.
    unspaced = 3 * len(_UNSPACED.findall(text)) > len(text)
    metrics = {
        # `force` only silences a warning about text that is tokenised already.
        "bleu": BLEU(tokenize="char" if unspaced else "13a", force=True),
        "chrf": CHRF(),
        "ter": TER(normalized=unspaced, asian_support=unspaced),
    }
    streams = list(itertools.zip_longest(*references))
    scores, signatures = {}, {}
    for name, metric in metrics.items():
        if name in names:
            scores[name] = metric.corpus_score(translations, streams).score
            signatures[name] = str(metric.get_signature())
    return scores, signatures
