"""A stand-in for the doctor's probes on cards: the real process and protocol, with no library.

`FAULTS` has, by "kind/uuid" or "all-reduce", what goes wrong: hang, abort or raise.
"""

import json
import os
import signal
import sys


def install(monkeypatch, log, faults=None, cure=""):
    """Returns what gives each probe's kind and visible cards. The variable `cure` ends a fault."""
    monkeypatch.setenv("FAULTS", json.dumps(faults or {}))
    command = [sys.executable, "-P", __file__, str(log), cure]
    monkeypatch.setattr("gputui.engine.runs.launch.python", lambda _: command)
    log.touch()
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


def main():
    import resource

    from gputui.engine.doctor import probe
    from gputui.engine.doctor.checks import Passed, Stage

    log, cure = sys.argv.pop(1), sys.argv.pop(1)
    faults = {} if os.environ.get(cure) else json.loads(os.environ["FAULTS"])

    def stages(asked):
        with open(log, "a") as file:
            print(json.dumps([asked.kind, os.environ["CUDA_VISIBLE_DEVICES"]]), file=file)
        checks = {asked.kind: f"{asked.kind}/{asked.devices[0].uuid}"}
        if asked.kind == "tensorflow" and asked.devices[1:]:
            checks["all-reduce"] = "all-reduce"
        for check, key in checks.items():
            yield Stage(check, "trying", "mend it")
            print("a library's chatter", flush=True)
            if faults.get(key) == "hang":
                signal.pause()
            elif faults.get(key) == "abort":
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                os.abort()
            elif key in faults:
                raise RuntimeError("no kernel image")
            yield Passed("right")

    probe.stages = stages
    probe.main()


if __name__ == "__main__":
    main()
