"""A fake probe for the doctor: the real process and protocol, but no GPU library.

`FAULTS` maps "kind/uuid" or "all-reduce" to what goes wrong: hang, abort or raise.
"""

import json
import os
import signal
import sys


def install(monkeypatch, log, faults=None, workaround=""):
    """Returns a function that lists each probe's kind and visible cards.

    A probe has no faults if the environment variable named by `workaround` is set.
    """
    monkeypatch.setenv("FAULTS", json.dumps(faults or {}))
    command = [sys.executable, "-P", __file__, str(log), workaround]
    monkeypatch.setattr("gputui.engine.runs.launch.python", lambda _: command)
    log.touch()
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


def main():
    import resource

    from gputui.engine.doctor import probe
    from gputui.engine.doctor.checks import Passed, Stage

    log, workaround = sys.argv.pop(1), sys.argv.pop(1)
    faults = {} if os.environ.get(workaround) else json.loads(os.environ["FAULTS"])

    def stages(request):
        with open(log, "a") as file:
            print(json.dumps([request.kind, os.environ["CUDA_VISIBLE_DEVICES"]]), file=file)
        checks = {request.kind: f"{request.kind}/{request.devices[0].uuid}"}
        if request.kind == "tensorflow" and request.devices[1:]:
            checks["all-reduce"] = "all-reduce"
        for check, key in checks.items():
            yield Stage(check, "trying", "fix it")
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
