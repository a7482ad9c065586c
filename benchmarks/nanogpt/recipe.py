"""The hyperparameters of nanoGPT's published CPU recipe for tinyshakespeare."""

import math

LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
STEPS, WARMUP = 2000, 100
PEAK_LR, MIN_LR = 1e-3, 1e-4
BETAS, WEIGHT_DECAY, CLIP_NORM = (0.9, 0.99), 0.1, 1.0
INIT_STD = 0.02
"""The deviation of the initial weights. Layers that write to the residual use `RESIDUAL_STD`."""
RESIDUAL_STD = INIT_STD / math.sqrt(2 * LAYERS)

UNTIMED_STEPS = 30
"""The number of steps at the start that a throughput measurement leaves out."""


def learning_rate(step: int) -> float:
    if step < WARMUP:
        return PEAK_LR * (step + 1) / WARMUP
    done = (step - WARMUP) / (STEPS - WARMUP)
    return MIN_LR + (PEAK_LR - MIN_LR) * (1 + math.cos(math.pi * done)) / 2
