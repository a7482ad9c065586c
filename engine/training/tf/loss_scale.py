"""Dynamic loss scaling, which keeps float16's small gradients from rounding to zero."""

import numpy as np

from gputui.engine.jobs import Arrays

_FIRST = 2.0**15
_LARGEST = 2.0**24
_STEPS_TO_DOUBLE = 2000


class LossScale:
    def __init__(self, *, active: bool) -> None:
        self.active = active
        self.value = _FIRST if active else 1.0
        self._sound_steps = 0

    def absorb(self, sound: bool) -> bool:
        """Note whether a step's gradient was finite. False if scaling cannot be the cause."""
        if not sound:
            if self.value <= 1:
                return False
            self.value, self._sound_steps = self.value / 2, 0
        elif self.active:
            self._sound_steps += 1
            if self._sound_steps == _STEPS_TO_DOUBLE:
                self.value, self._sound_steps = min(self.value * 2, _LARGEST), 0
        return True

    def save(self) -> Arrays:
        return {"loss_scale": np.array([self.value, self._sound_steps])} if self.active else {}

    def load(self, arrays: Arrays) -> None:
        if self.active and "loss_scale" in arrays:
            self.value, self._sound_steps = (
                float(arrays["loss_scale"][0]),
                int(arrays["loss_scale"][1]),
            )
