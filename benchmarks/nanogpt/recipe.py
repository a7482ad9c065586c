"""The figures of nanoGPT's published CPU recipe for tinyshakespeare."""

import math

LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
STEPS, WARMUP = 2000, 100
PEAK, FLOOR = 1e-3, 1e-4
BETAS, DECAY, CLIP = (0.9, 0.99), 0.1, 1.0
SPREAD = 0.02
"""Of the first weights. Those that write to the residual stream get `SPREAD_OUT`."""
SPREAD_OUT = SPREAD / math.sqrt(2 * LAYERS)

UNTIMED = 30
"""Steps at the start that a steady rate leaves out."""


def rate(step: int) -> float:
    if step < WARMUP:
        return PEAK * (step + 1) / WARMUP
    done = (step - WARMUP) / (STEPS - WARMUP)
    return FLOOR + (PEAK - FLOOR) * (1 + math.cos(math.pi * done)) / 2
