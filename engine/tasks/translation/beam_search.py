"""Beam search over many sentences at once, in NumPy. A `StepDecoder` runs the model.

Each step keeps the `width` likeliest extensions of a sentence's hypotheses, and sets aside those
that end. A finished hypothesis of n tokens, its end included, scores

    log p / ((5 + n) / 6) ** length_penalty + coverage_penalty * sum(log(min(attention, 1)))

where `attention` is the total that each source token received. A hypothesis is dropped once it
cannot beat the finished ones. It ranks below every one that still can, so no result changes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.config import BeamConfig
from gputui.engine.tasks.translation.data import END, PAD, START

_BANNED = (PAD, START)


class Hypothesis(NamedTuple):
    """A finished translation, as token ids without END, and its score."""

    score: float
    tokens: list[int]
    attended: list[int]
    """For each token, the position of the source token that got the most attention."""


class NextTokens(NamedTuple):
    """A model's prediction of what follows each hypothesis."""

    tokens: NDArray[Any]
    """[sentences, hypotheses, count]: the likeliest next tokens."""
    log_probs: NDArray[Any]
    """[sentences, hypotheses, count]: their log probabilities."""
    end_log_prob: NDArray[Any]
    """[sentences, hypotheses]: the log probability of END."""
    attention: NDArray[Any]
    """[sentences, hypotheses, source]: the attention paid to each source token."""


class StepDecoder(Protocol):
    """Runs a model one target token at a time, and keeps the state of each hypothesis."""

    def begin(self, source: NDArray[np.int64]) -> None:
        """Encodes a [sentences, time] batch, and starts one empty hypothesis for each sentence."""

    def advance(
        self, kept: NDArray[Any], parents: NDArray[Any], tokens: NDArray[Any], count: int
    ) -> NextTokens:
        """Extends the hypotheses of the sentences `kept` by a token, and predicts the next one.

        Hypothesis j of the i-th kept sentence becomes hypothesis `parents[i, j]` followed by
        `tokens[i, j]`. The result has `count` tokens for each, or the whole vocabulary if smaller.
        """


def search(
    decoder: StepDecoder, sources: Sequence[Sequence[int]], beam: BeamConfig, n_best: int = 1
) -> list[list[Hypothesis]]:
    """Returns the best translations of each source, best first. No source may be empty."""
    lengths = np.array([len(source) for source in sources])
    padded = np.full((len(sources), lengths.max() + 1), PAD, np.int64)
    for row, source in zip(padded, sources, strict=True):
        row[: len(source) + 1] = [*source, END]
    is_token = np.arange(padded.shape[1]) < lengths[:, None]
    max_lengths = np.maximum((beam.longest * lengths).astype(int) + beam.slack, 1)
    min_lengths = np.minimum((beam.shortest * lengths).astype(int), max_lengths)
    finished: list[list[Hypothesis]] = [[] for _ in sources]
    to_beat = np.full(len(sources), -np.inf)

    # Each of these has an entry for every hypothesis of every sentence that is still `live`.
    kept = live = np.arange(len(sources))
    parents = np.zeros((len(live), 1), np.int64)
    tokens = np.full_like(parents, START)
    totals = np.zeros(parents.shape)
    coverage = np.zeros((*parents.shape, padded.shape[1]), np.float32)
    history = np.zeros((*parents.shape, 0, 2), np.int64)  # each token, and the position attended

    decoder.begin(padded)
    while len(live):
        length = history.shape[2]
        predicted = decoder.advance(kept, parents, tokens, beam.width + len(_BANNED) + 1)
        coverage = coverage + predicted.attention
        attended = np.argmax(predicted.attention * is_token[live, None], axis=-1)
        parents, tokens, totals = _extend(
            predicted, totals, length >= min_lengths[live], length < max_lengths[live], beam.width
        )

        ended = (tokens == END) & (totals > -np.inf)
        for row, column in zip(*np.nonzero(ended), strict=True):
            sentence, parent = live[row], parents[row, column]
            score = totals[row, column] / _length_penalty(beam, length + 1)
            if beam.coverage_penalty:
                shares = np.clip(coverage[row, parent, : lengths[sentence]], 1e-10, 1)
                score += beam.coverage_penalty * np.log(shares).sum()
            if score > to_beat[sentence]:
                best = finished[sentence]
                best.append(Hypothesis(float(score), *history[row, parent].T.tolist()))
                best.sort(key=lambda hypothesis: -hypothesis.score)
                del best[n_best:]
                to_beat[sentence] = best[-1].score if len(best) == n_best else -np.inf

        best_possible = totals / _length_penalty(beam, max_lengths[live, None] + 1)
        viable = ~ended & (best_possible > to_beat[live, None])
        kept = np.flatnonzero(viable.any(axis=1))
        kept_rows = kept[:, None]
        columns = np.argsort(~viable[kept], axis=1, kind="stable")[:, : viable.sum(axis=1).max()]
        totals = np.where(viable, totals, -np.inf)[kept_rows, columns]
        live, parents, tokens = live[kept], parents[kept_rows, columns], tokens[kept_rows, columns]
        coverage = coverage[kept_rows, parents]
        new = np.stack([tokens, attended[kept_rows, parents]], axis=-1)
        history = np.concatenate([history[kept_rows, parents], new[:, :, None]], axis=2)
    return finished


def _extend(
    predicted: NextTokens,
    totals: NDArray[Any],
    may_end: NDArray[np.bool_],
    may_continue: NDArray[np.bool_],
    width: int,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Returns each sentence's likeliest extensions: parents, tokens and total log probabilities."""
    allowed = ~np.isin(predicted.tokens, (*_BANNED, END))
    continuing = np.where(allowed & may_continue[:, None, None], predicted.log_probs, -np.inf)
    ending = np.where(may_end[:, None], predicted.end_log_prob, -np.inf)[..., None]
    options = totals[..., None] + np.concatenate([ending, continuing], axis=-1)
    options = np.nan_to_num(options, nan=-np.inf, neginf=-np.inf).reshape(len(totals), -1)
    tokens = np.concatenate([np.full(ending.shape, END), predicted.tokens], axis=-1)
    best = np.argsort(-options, axis=1, kind="stable")[:, :width]
    rows = np.arange(len(totals))[:, None]
    parents = best // tokens.shape[-1]
    return parents, tokens.reshape(len(totals), -1)[rows, best], options[rows, best]


def _length_penalty(beam: BeamConfig, length: Any) -> Any:
    return ((5 + length) / 6) ** beam.length_penalty
