"""Translating text: tokens in, batches of like length, a search, and text out."""

from collections.abc import Iterator, Sequence

from gputui.engine.queries import Candidate
from gputui.engine.tasks.translation.beam_search import Hypothesis, StepDecoder, search
from gputui.engine.tasks.translation.config import BeamConfig
from gputui.engine.tasks.translation.data import UNK, Vocabulary

_MOST_PLACES = 16_384
"""Source tokens times hypotheses in a batch. The caches grow with this."""


class TranslationPipeline:
    def __init__(self, stepper: StepDecoder, source: Vocabulary, target: Vocabulary) -> None:
        self._stepper = stepper
        self._source = source
        self._target = target

    def translate(
        self,
        lines: Sequence[str],
        beam: BeamConfig,
        *,
        longest: int,
        n_best: int = 1,
        batch: int = 128,
    ) -> Iterator[tuple[int, list[Candidate]]]:
        """Each line's index and its best translations, in no fixed order.

        A line of more than `longest` tokens is translated in pieces, and has one translation.
        """
        encoded = self._source.encode(lines)
        pieces = []
        for index, tokens in enumerate(encoded):
            if not lines[index].strip() or not tokens:
                yield index, [Candidate("", 0.0)]
            else:
                pieces += [(index, start) for start in range(0, len(tokens), longest)]
        sources = {(i, start): encoded[i][start : start + longest] for i, start in pieces}
        pieces.sort(key=lambda piece: len(sources[piece]))

        parts: dict[int, dict[int, Candidate]] = {}
        while pieces:
            places = (len(sources[pieces[-1]]) + 1) * beam.width
            count = min(batch, max(_MOST_PLACES // places, 1))
            taken = pieces[-count:]
            del pieces[-count:]
            found = search(self._stepper, [sources[piece] for piece in taken], beam, n_best)
            for (index, start), hypotheses in zip(taken, found, strict=True):
                # A model whose output is not finite finds nothing.
                best = [self._text(h, lines[index], start, beam) for h in hypotheses]
                best = best or [Candidate("", 0.0)]
                if len(encoded[index]) <= longest:
                    yield index, best
                    continue
                done = parts.setdefault(index, {})
                done[start] = best[0]
                if len(done) * longest >= len(encoded[index]):
                    text = " ".join(done[at].text for at in sorted(done))
                    yield index, [Candidate(text, sum(part.score for part in done.values()))]

    def _text(self, hypothesis: Hypothesis, line: str, start: int, beam: BeamConfig) -> Candidate:
        target, tokens = self._target, hypothesis.tokens
        if beam.replace_unknown and target.kind == "words" and UNK in tokens:
            words = self._source.split(line)[start:]
            text = " ".join(
                words[place] if token == UNK else target.tokens[token]
                for token, place in zip(tokens, hypothesis.attended, strict=True)
            )
        else:
            text = target.decode(tokens)
        return Candidate(text, hypothesis.score)
