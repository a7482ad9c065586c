"""Dynamic loss scaling, which keeps float16's small gradients from rounding to zero."""

import numpy as np

from gputui.engine.jobs import Arrays

_INITIAL_SCALE = 2.0**15
_MAX_SCALE = 2.0**24
_STEPS_TO_DOUBLE = 2000


class LossScale:
    """Halves the scale after an overflow, and doubles it after many finite steps in a row."""

    def __init__(self, *, active: bool) -> None:
        """A scale that is not `active` stays at 1."""
        self._active = active
        self.value = _INITIAL_SCALE if active else 1.0
        self._finite_steps = 0

    def adjust(self, *, finite: bool) -> bool:
        """Records whether a gradient was finite. Returns False if it was not, even unscaled."""
        if not finite:
            if self.value <= 1:
                return False
            self.value, self._finite_steps = self.value / 2, 0
        elif self._active:
            self._finite_steps += 1
            if self._finite_steps == _STEPS_TO_DOUBLE:
                self.value, self._finite_steps = min(self.value * 2, _MAX_SCALE), 0
        return True

    def save(self) -> Arrays:
        return {"loss_scale": np.array([self.value, self._finite_steps])} if self._active else {}

    def load(self, arrays: Arrays) -> None:
        if self._active and "loss_scale" in arrays:
            value, finite_steps = arrays["loss_scale"]
            self.value, self._finite_steps = float(value), int(finite_steps)
