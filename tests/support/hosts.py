"""Two hosts on this machine: network namespaces of the tests' own, joined by one cable."""

import contextlib
import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.runs import GPUTUI
from support.waiting import DEADLINE

ADDRESSES = ["10.77.0.1:2222", "10.77.0.2:2222"]


def ip(*words):
    return subprocess.run(["ip", *words], capture_output=True, text=True, check=True).stdout


@dataclass
class Host:
    name: str
    namespace: str
    home: Path
    task: dict

    def command(self, *words):
        named = ["sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        return ["ip", "netns", "exec", self.namespace, "unshare", "--uts", *named, *map(str, words)]

    def start(self, *words, cluster=None, task=None, **environment):
        """A `gputui` command. Its events go to a file, since nobody need be reading them."""
        layout = {"cluster": cluster or {"worker": ADDRESSES}, "task": task or self.task}
        environment = {"GPUTUI_HOME": str(self.home), "TF_CONFIG": json.dumps(layout)} | environment
        # A proxy of the real machine's is of no use in here.
        inherited = {key: v for key, v in os.environ.items() if not key.lower().endswith("_proxy")}
        with (self.home / "stdout").open("wb") as output:
            return subprocess.Popen(
                self.command(GPUTUI, *words),
                env=inherited | environment,
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
            )

    def pids(self):
        return list(map(int, ip("netns", "pids", self.namespace).split()))

    def kill(self):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def unplug(self):
        ip("-n", self.namespace, "link", "set", "cable", "down")


def expect_exit(process, code):
    """What the command said on stderr."""
    said = process.communicate(timeout=DEADLINE)[1]
    assert process.returncode == code, said
    return said


@contextlib.contextmanager
def two_hosts(folder):
    hosts = [
        Host(name, f"gputui-{os.getpid()}-{name}", folder / name, {"type": "worker", "index": rank})
        for rank, name in enumerate(["alpha", "beta"])
    ]
    first, second = (host.namespace for host in hosts)
    with contextlib.ExitStack() as stack:
        try:
            for host in hosts:
                host.home.mkdir()
                ip("netns", "add", host.namespace)
                stack.callback(ip, "netns", "delete", host.namespace)
                stack.callback(host.kill)
                subprocess.run(host.command("true"), capture_output=True, check=True)
            ip(
                "-n",
                first,
                "link",
                "add",
                "cable",
                "type",
                "veth",
                "peer",
                "cable",
                "netns",
                second,
            )
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces, which takes root and iproute2: {error}")
        for host, address in zip(hosts, ADDRESSES, strict=True):
            ip("-n", host.namespace, "addr", "add", f"{address.split(':')[0]}/24", "dev", "cable")
            for link in ("lo", "cable"):
                ip("-n", host.namespace, "link", "set", link, "up")
        yield hosts
