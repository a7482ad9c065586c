"""Waiting on a condition. The deadline only turns a hang into a failure."""

import asyncio
import inspect
import time

DEADLINE = 300


async def until(condition, what="the condition"):
    """The first true value of `condition()`, which may be a coroutine function."""
    began = time.monotonic()
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() - began < DEADLINE, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)
