"""Beam search over many sentences at once. This is the bookkeeping: a `StepDecoder` runs the model.

Each step keeps the `width` likeliest extensions of a sentence's hypotheses, and sets aside those
that end. A finished hypothesis of n tokens, its end included, scores

    log p / ((5 + n) / 6) ** length_penalty + coverage_penalty * sum(log(min(attention, 1)))

with the attention that each source token got in all. A hypothesis is dropped once it cannot beat
those set aside. It ranks below every one that still can, so dropping it changes no result.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.config import BeamConfig
from gputui.engine.tasks.translation.data import END, PAD, START

_NEVER = (PAD, START)


class Hypothesis(NamedTuple):
    score: float
    tokens: list[int]
    attended: list[int]
    """For each token, the place of the source token that got the most attention."""


class NextTokens(NamedTuple):
    """What may follow each hypothesis. The first two axes are sentences and hypotheses."""

    tokens: NDArray[Any]
    """The likeliest next tokens."""
    likelihoods: NDArray[Any]
    """Their log probabilities."""
    ending: NDArray[Any]
    """The log probability of the end."""
    attention: NDArray[Any]


class StepDecoder(Protocol):
    def begin(self, source: NDArray[np.int64]) -> None:
        """Start on these sentences, with one empty hypothesis each."""

    def advance(
        self, kept: NDArray[Any], parents: NDArray[Any], tokens: NDArray[Any], count: int
    ) -> NextTokens:
        """Keep some sentences. Hypothesis j of the i-th is now `parents[i, j]`, then
        `tokens[i, j]`. The outlook has `count` tokens for each, or all that there are."""


def search(
    stepper: StepDecoder, sources: Sequence[Sequence[int]], beam: BeamConfig, n_best: int = 1
) -> list[list[Hypothesis]]:
    """The best translations of each source, best first. No source is empty."""
    lengths = np.array([len(source) for source in sources])
    padded = np.full((len(sources), lengths.max() + 1), PAD, np.int64)
    for row, source in zip(padded, sources, strict=True):
        row[: len(source) + 1] = [*source, END]
    words = np.arange(padded.shape[1]) < lengths[:, None]
    most = np.maximum((beam.longest * lengths).astype(int) + beam.slack, 1)
    least = np.minimum((beam.shortest * lengths).astype(int), most)
    found: list[list[Hypothesis]] = [[] for _ in sources]
    to_beat = np.full(len(sources), -np.inf)

    # Each of these has an entry for every hypothesis of every sentence that is still `live`.
    kept = live = np.arange(len(sources))
    parents = np.zeros((len(live), 1), np.int64)
    tokens = np.full_like(parents, START)
    totals = np.zeros(parents.shape)
    covered = np.zeros((*parents.shape, padded.shape[1]), np.float32)
    written = np.zeros((*parents.shape, 0, 2), np.int64)  # each token, and the place attended

    stepper.begin(padded)
    while len(live):
        length = written.shape[2]
        outlook = stepper.advance(kept, parents, tokens, beam.width + len(_NEVER) + 1)
        covered = covered + outlook.attention
        attended = np.argmax(outlook.attention * words[live, None], axis=-1)
        parents, tokens, totals = _extend(
            outlook, totals, length >= least[live], length < most[live], beam.width
        )

        ended = (tokens == END) & (totals > -np.inf)
        for row, column in zip(*np.nonzero(ended), strict=True):
            sentence, parent = live[row], parents[row, column]
            score = totals[row, column] / _allowance(beam, length + 1)
            if beam.coverage_penalty:
                shares = np.clip(covered[row, parent, : lengths[sentence]], 1e-10, 1)
                score += beam.coverage_penalty * np.log(shares).sum()
            if score > to_beat[sentence]:
                best = found[sentence]
                best.append(Hypothesis(float(score), *written[row, parent].T.tolist()))
                best.sort(key=lambda hypothesis: -hypothesis.score)
                del best[n_best:]
                to_beat[sentence] = best[-1].score if len(best) == n_best else -np.inf

        ceiling = totals / _allowance(beam, most[live, None] + 1)
        hopeful = ~ended & (ceiling > to_beat[live, None])
        kept = np.flatnonzero(hopeful.any(axis=1))
        own = kept[:, None]
        columns = np.argsort(~hopeful[kept], axis=1, kind="stable")[:, : hopeful.sum(axis=1).max()]
        totals = np.where(hopeful, totals, -np.inf)[own, columns]
        live, parents, tokens = live[kept], parents[own, columns], tokens[own, columns]
        covered = covered[own, parents]
        new = np.stack([tokens, attended[own, parents]], axis=-1)
        written = np.concatenate([written[own, parents], new[:, :, None]], axis=2)
    return found


def _extend(
    outlook: NextTokens,
    totals: NDArray[Any],
    may_end: NDArray[np.bool_],
    may_go_on: NDArray[np.bool_],
    width: int,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Each sentence's likeliest extensions: parents, tokens and total log probabilities."""
    allowed = ~np.isin(outlook.tokens, (*_NEVER, END))
    going_on = np.where(allowed & may_go_on[:, None, None], outlook.likelihoods, -np.inf)
    ending = np.where(may_end[:, None], outlook.ending, -np.inf)[..., None]
    options = totals[..., None] + np.concatenate([ending, going_on], axis=-1)
    options = np.nan_to_num(options, nan=-np.inf, neginf=-np.inf).reshape(len(totals), -1)
    tokens = np.concatenate([np.full(ending.shape, END), outlook.tokens], axis=-1)
    best = np.argsort(-options, axis=1, kind="stable")[:, :width]
    rows = np.arange(len(totals))[:, None]
    parents = best // tokens.shape[-1]
    return parents, tokens.reshape(len(totals), -1)[rows, best], options[rows, best]


def _allowance(beam: BeamConfig, length: Any) -> Any:
    return ((5 + length) / 6) ** beam.length_penalty
