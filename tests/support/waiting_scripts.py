"""Steering the sample scripts at an exact place, where `--wait N` holds them for a file `go-N`."""

import asyncio

from support.scripts import output
from support.waiting import until


async def waits_before(run, batch):
    async def is_waiting():
        if (run.folder / "output.log").exists() and f"before batch {batch}\n" in output(run):
            return True
        status = await run.status()
        assert status.live, f"the run is {status.state}: {status.reason}"

    await until(is_waiting, f"the script to wait before batch {batch}")


def release(folder, batch):
    (folder / f"go-{batch}").touch()


async def stop_before(run, folder, batch):
    """Stops the run so that the script hears of it as it goes on to that batch."""
    await waits_before(run, batch)

    async def controls_are_known():
        return (await run.status()).controls.get("resume") == ""

    async def is_asked_to_save():
        return "to save" in (await run.status()).phase

    await until(controls_are_known)
    stopping = asyncio.create_task(run.stop())
    await until(is_asked_to_save)
    release(folder, batch)
    await stopping
    return await run.status()
