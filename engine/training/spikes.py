"""Spots a spike in the training loss, and works out whether the weights are to blame.

A high loss alone does not show damage: a hard batch, a new data set and a restart of the learning
rate all raise it, and going back would not help. So a spike counts as damage only if something
abnormal happened to the weights first, or if the loss runs away. "Abnormal" is measured against
the run's own history, since losses, gradients and updates have no natural scale.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

_WINDOW_STEPS = 64
_LEVEL_STEPS = 10
"""The usual loss is the median of this many steps. With fewer, only non-finite values are seen."""
_SIGMAS = 6.0
_LEVEL_SHARE, _PEAK_SHARE = 0.05, 0.02
"""A rise must also exceed these shares of the usual loss and of its peak. A smooth loss, or one
near zero, has hardly any noise."""
_LASTING_STEPS = 3
_EPISODE_STEPS = 30
"""After this many suspect steps without damage, they are taken as the new normal."""
_BRIEF_MARGINS = 4.0
"""A spike that passes at once is worth a warning only if it is this many times the margin."""

_LR_OVER_PEAK = 3.0
"""A restart returns to the earlier peak, and a warm-up passes it only a little at each step."""
_UPDATE_OVER_PEAK = 20.0
"""New data can make Adam's update about ten times its earlier peak, but no more."""
_GRADIENT_OVER_PEAK = 50.0
"""New data gives gradients like those of an untrained model, times the growth of the weights."""
_UPDATE_OVER_RECENT, _GRADIENT_OVER_RECENT = 4.0, 10.0
_RUNAWAY_OVER_PEAK = 10.0
_STALLED_SHARE = 1 / 3


class StepFigures(NamedTuple):
    """What is known of one step. The loss is that of the weights before the step's update."""

    step: int
    loss: float | None = None
    lr: float | None = None
    grad_norm: float | None = None
    update_size: float | None = None
    error: str = ""
    """Says what is not finite, if the caller knows that it has reached the weights."""


@dataclass(frozen=True, kw_only=True)
class Spike:
    """A rise in the loss, or a non-finite value, that began at `step`."""

    step: int
    symptom: str
    cause: str = ""
    """A clause that follows the symptom, such as "after the learning rate rose"."""
    is_damage: bool = False
    """Whether the weights are to blame, so that earlier ones would do better."""
    lasting_rise: float = 0.0
    """How far the loss has stayed above its usual level, or 0 if it came down at once."""

    def __str__(self) -> str:
        return f"{self.symptom}, {self.cause}" if self.cause else self.symptom


class _Baseline(NamedTuple):
    level: float
    noise: float
    least_rise: float

    def margin(self, steps: int = 1) -> float:
        """Return how far above the level the median of this many losses must be, to be high."""
        return max(_SIGMAS * self.noise / math.sqrt(steps), self.least_rise)


@dataclass
class _Episode:
    """The steps since a suspect one. They are kept out of the window until they are judged."""

    baseline: _Baseline
    steps: list[StepFigures] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    cause: str = ""
    """What was abnormal in the first step's update, if anything."""
    reported: Spike | None = None


class SpikeDetector:
    """Judges each step against the healthy steps before it."""

    def __init__(self, peaks: dict[str, float]) -> None:
        """It keeps in `peaks` the highest level that each figure has held for several steps."""
        self._peaks = peaks
        self._window: deque[StepFigures] = deque(maxlen=_WINDOW_STEPS)
        self._episode: _Episode | None = None
        self._non_finite: list[StepFigures] = []

    @property
    def is_calm(self) -> bool:
        """Whether the last step gave no ground for suspicion."""
        return not self._episode and not self._non_finite

    def rewind(self, step: int) -> None:
        """Forget what came after `step`, whose weights are back. Enough is kept to judge by."""
        while len(self._window) > _LEVEL_STEPS and self._window[-1].step > step:
            self._window.pop()
        self._episode, self._non_finite = None, []

    def observe(self, figures: StepFigures) -> Spike | None:
        """Judge a step. A spike is returned once, and again if it then proves to be damage."""
        if figures.error or not _is_finite(figures.loss) or not _is_finite(figures.update_size):
            return self._observe_non_finite(figures)
        skipped, self._non_finite = self._non_finite, []
        if not _is_finite(figures.grad_norm):  # routine under loss scaling, which skips the update
            figures = figures._replace(grad_norm=None)
        spike = None if figures.loss is None else self._observe_finite(figures, figures.loss)
        if not spike and 0 < len(skipped) < _LASTING_STEPS:
            return Spike(step=skipped[0].step, symptom=_describe_non_finite(skipped[0]))
        return spike

    def _observe_non_finite(self, figures: StepFigures) -> Spike | None:
        """One such loss may be a batch that the script skips. Damaged weights give no other."""
        if len(self._non_finite) >= _LASTING_STEPS:
            return None
        is_certain = figures.error or not _is_finite(figures.update_size)
        self._non_finite += [figures] * (_LASTING_STEPS if is_certain else 1)
        if len(self._non_finite) < _LASTING_STEPS:
            return None
        first, episode = self._non_finite[0], self._episode
        return Spike(
            step=(episode.steps[0] if episode else first).step,
            symptom=_describe_non_finite(first),
            cause=episode.cause if episode else "",
            is_damage=True,
        )

    def _observe_finite(self, figures: StepFigures, loss: float) -> Spike | None:
        if len(self._window) < _LEVEL_STEPS:
            self._accept(figures)
            return None
        episode = self._episode or _Episode(self._baseline())
        baseline = episode.baseline
        is_high = loss > baseline.level + baseline.margin()
        # Once the loss is high, large updates are its effect, and say nothing of its cause.
        if not episode.steps:
            episode.cause = self._find_cause(figures, loss, baseline)
        if not (is_high or episode.cause or episode.steps):
            self._accept(figures)
            return None
        if not (is_high or episode.cause):
            brief = self._close(episode, has_passed=True)
            return self._observe_finite(figures, loss) or brief

        self._episode = episode
        episode.steps.append(figures)
        episode.losses.append(loss)
        spike, earlier = self._judge(episode), episode.reported
        if earlier and spike and spike.is_damage <= earlier.is_damage:
            spike = None
        episode.reported = spike or earlier
        if len(episode.steps) >= _EPISODE_STEPS:
            return self._close(episode, has_passed=False) or spike
        return spike

    def _baseline(self) -> _Baseline:
        losses = _values(self._window, "loss")
        level = median(losses[-_LEVEL_STEPS:])
        # The noise is taken from the rises between steps, so a falling loss does not inflate it.
        rises = [after - before for before, after in pairwise(losses) if after > before]
        noise = math.hypot(*rises) / math.sqrt(len(losses) - 1)
        least_rise = max(_LEVEL_SHARE * abs(level), _PEAK_SHARE * self._peaks.get("loss", 0.0))
        return _Baseline(level, noise, least_rise)

    def _find_cause(self, figures: StepFigures, loss: float, baseline: _Baseline) -> str:
        """Describe what was abnormal in this step's update, unless its batch could explain it."""
        lr_ratio = _ratio(figures.lr, self._peaks.get("lr"))
        if lr_ratio > _LR_OVER_PEAK and loss <= baseline.level + baseline.margin():
            return f"after the learning rate rose to {lr_ratio:,.0f} times its earlier peak"
        ratio = _ratio(figures.update_size, self._peaks.get("update_size"))
        if ratio > _UPDATE_OVER_PEAK:
            return f"after the weights moved {ratio:,.0f} times as far as in earlier steps"
        ratio = _ratio(figures.grad_norm, self._peaks.get("grad_norm"))
        if ratio > _GRADIENT_OVER_PEAK:
            return f"after a gradient {ratio:,.0f} times as large as earlier ones"
        if loss > baseline.level + _SIGMAS * baseline.noise:
            return ""
        ratio = _ratio(_unit_update(figures), max(map(_unit_update, self._window)))
        if ratio > _UPDATE_OVER_RECENT:
            return f"after an update {ratio:,.0f} times as large as any recent one"
        ratio = _ratio(figures.grad_norm, max(_values(self._window, "grad_norm"), default=None))
        if ratio > _GRADIENT_OVER_RECENT:
            return f"after a gradient {ratio:,.0f} times as large as any recent one"
        return ""

    def _judge(self, episode: _Episode) -> Spike | None:
        baseline, losses = episode.baseline, episode.losses[1 if episode.cause else 0 :]
        if len(losses) < _LASTING_STEPS:
            return None
        rise = median(losses) - baseline.level
        if episode.cause and rise <= baseline.margin(len(losses)):
            if not self._has_stalled(episode):
                return None
            step = episode.steps[0].step
            symptom = f"training stalled at step {step:,}"
            return Spike(step=step, symptom=symptom, cause=episode.cause, is_damage=True)
        cause = episode.cause or ("and kept climbing" if self._is_runaway(episode) else "")
        return Spike(
            step=episode.steps[0].step,
            symptom=_describe_rise(episode),
            cause=cause,
            is_damage=bool(cause),
            lasting_rise=rise,
        )

    def _has_stalled(self, episode: _Episode) -> bool:
        """Tell whether a huge gradient has shrunk the updates. Adam divides by it for long."""
        gradient = _ratio(episode.steps[0].grad_norm, self._peaks.get("grad_norm"))
        latest = max(map(_unit_update, episode.steps[-_LASTING_STEPS:]))
        usual = median(map(_unit_update, self._window))
        return gradient > _GRADIENT_OVER_PEAK and 0 < latest < _STALLED_SHARE * usual

    def _is_runaway(self, episode: _Episode) -> bool:
        """Tell whether training drives the loss far up. On new data, it would bring it down."""
        level, losses = episode.baseline.level, episode.losses
        peak = self._peaks.get("loss", 0.0)
        # An adversarial or a reinforcement loss is not one that falls, and it may climb in health.
        if not 0 <= level < 0.8 * peak or min(_values(self._window, "loss")) < 0:
            return False
        latest = median(losses[-_LASTING_STEPS:])
        if latest - level < 2 * (max(losses[:_LASTING_STEPS]) - level):
            return False
        gradient = min(_values(episode.steps[-_LASTING_STEPS:], "grad_norm"), default=None)
        excess = max(_ratio(latest, peak), _ratio(gradient, self._peaks.get("grad_norm")))
        return excess > _RUNAWAY_OVER_PEAK

    def _close(self, episode: _Episode, *, has_passed: bool) -> Spike | None:
        """Move an episode's steps into the window. Returns its spike, if that was brief and big."""
        self._episode, baseline = None, episode.baseline
        if episode.reported and not has_passed:  # the loss has a new level
            self._window.clear()
            self._window.extend(episode.steps)
            return None
        # Outliers are clipped: heavy tails then widen the margin, but one outlier hardly does.
        ceiling = baseline.level + baseline.margin()
        for figures, loss in zip(episode.steps, episode.losses, strict=True):
            self._window.append(figures._replace(loss=min(loss, ceiling)))
        notable = baseline.level + _BRIEF_MARGINS * baseline.margin()
        if episode.reported or max(episode.losses) <= max(notable, self._peaks.get("loss", 0.0)):
            return None
        return Spike(step=episode.steps[0].step, symptom=_describe_rise(episode))

    def _accept(self, figures: StepFigures) -> None:
        self._window.append(figures)
        if len(self._window) < _LEVEL_STEPS:
            return
        latest = [self._window[-back] for back in range(1, _LEVEL_STEPS + 1)]
        for name in ("loss", "lr", "grad_norm", "update_size"):
            if values := _values(latest, name):
                self._peaks[name] = max(self._peaks.get(name, 0.0), median(values))


def _values(steps: Iterable[StepFigures], name: str) -> Sequence[float]:
    return [value for figures in steps if (value := getattr(figures, name)) is not None]


def _is_finite(value: float | None) -> bool:
    return value is None or math.isfinite(value)


def _ratio(value: float | None, reference: float | None) -> float:
    """Return 0 where either figure is missing."""
    return value / reference if value and reference else 0.0


def _unit_update(figures: StepFigures) -> float:
    """Return the update's size at a learning rate of 1, which a schedule does not change."""
    return _ratio(figures.update_size, figures.lr or 1.0)


def _describe_rise(episode: _Episode) -> str:
    step, level, highest = episode.steps[0].step, episode.baseline.level, max(episode.losses)
    return f"the loss rose from {level:.3g} to {highest:.3g} at step {step:,}"


def _describe_non_finite(figures: StepFigures) -> str:
    what = figures.error or f"non-finite {'weights' if _is_finite(figures.loss) else 'loss'}"
    return f"{what} at step {figures.step:,}"
