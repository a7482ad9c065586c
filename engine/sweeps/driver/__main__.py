"""The driver's entry point, `python -m gputui.engine.sweeps.driver FOLDER LOCK`."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from gputui.engine.runs.launch import STOP_SIGNALS
from gputui.engine.sweeps.driver.loop import Driver
from gputui.engine.sweeps.folder import SweepFolder


async def main() -> None:
    folder, lock = SweepFolder(Path(sys.argv[1])), int(sys.argv[2])
    os.set_inheritable(lock, False)  # a trial must not keep the sweep locked
    driver = Driver(folder, lock)
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(
            number, driver.stop, f"stopped by {number.name}"
        )
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    await driver.run()


if __name__ == "__main__":
    asyncio.run(main())
