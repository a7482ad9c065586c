"""Says in one line why a command failed, from its exit code and the end of its output."""

import re
import signal
from collections.abc import Sequence

from gputui.engine.tasks.script.reaper import Outcome
from gputui.engine.text import excerpt, format_bytes

_RANK_PREFIX = re.compile(r"^\[(rank|default)\d+\]: ?")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(: .*|:?)")
_OUT_OF_GPU_MEMORY = re.compile(r"out ?of ?memory|resource_?exhausted", re.I)
_OF_A_LAUNCHER = ("ChildFailedError", "CalledProcessError", "ProcessRaisedException")
"""These only say that a child process has failed. The child's own traceback comes near them."""


def exit_code(outcome: Outcome) -> int:
    """Return the code as a shell gives it, which is 128 plus the number of a fatal signal."""
    return outcome.returncode if outcome.returncode >= 0 else 128 - outcome.returncode


def describe_failure(outcome: Outcome, last_lines: Sequence[str], share: int | None = None) -> str:
    """Return the line of the exception that ended the command, or else how it ended.

    `share` is the run's `--memory`.
    """
    if outcome.start_error:
        return f"cannot start {outcome.start_error}"
    if outcome.returncode == -signal.SIGKILL:
        return "killed by SIGKILL: if nobody killed it, the machine ran out of memory"
    if outcome.returncode < 0:
        number = -outcome.returncode
        name = signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
        return f"killed by {name} ({signal.strsignal(number)})"
    exceptions = _exception_lines(last_lines)
    causes = [line for line in exceptions if not line.partition(":")[0].endswith(_OF_A_LAUNCHER)]
    if exceptions:
        cause = excerpt((causes or exceptions)[-1], 500)
        if share and _OUT_OF_GPU_MEMORY.search(cause):
            cause += f" (with --memory {format_bytes(share)}, others may have the rest of the card)"
        return cause
    last = next((line.strip() for line in reversed(last_lines) if line.strip()), "")
    return f"exit code {outcome.returncode}" + (f": {excerpt(last, 300)}" if last else "")


def _exception_lines(lines: Sequence[str]) -> list[str]:
    """Return the first unindented line after each traceback, or after a syntax error's place."""
    found, in_traceback = [], False
    for line in (_RANK_PREFIX.sub("", line).rstrip() for line in lines):
        if line.startswith(("Traceback (most recent call last)", '  File "')):
            in_traceback = True
        elif in_traceback and _EXCEPTION.fullmatch(line):
            found.append(line)
            in_traceback = False
    return found
