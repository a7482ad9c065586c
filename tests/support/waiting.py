"""Waiting on a condition. The deadline only turns a hang into a failure."""

import asyncio
import inspect
import time

DEADLINE = 300
SCREEN_DEADLINE = 20
"""A screen shows what is already known, so a test that expects the wrong text can fail soon."""


async def until(condition, what="the condition", deadline=DEADLINE):
    """The first true value of `condition()`, which may be a coroutine function."""
    began = time.monotonic()
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() - began < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)
