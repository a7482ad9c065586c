import getpass
import itertools
import os

import psutil
import pytest

from gputui.engine.devices import nvml, processes
from gputui.engine.devices.device import Device, cpus
from gputui.engine.devices.neighbours import NeighbourMonitor
from gputui.engine.events import Neighbour
from support import cards as simulated
from support.cards import GIB, NO_PID

OWN_ON_HOST, STRANGER, ANOTHER = NO_PID + 100, NO_PID + 200, NO_PID + 300


@pytest.fixture
def cards(monkeypatch):
    simulated.contain(monkeypatch, False)
    return simulated.install(monkeypatch, 2)


def watch(devices=None):
    """Every call comes a minute after the last."""
    return NeighbourMonitor(devices or nvml.cards(), itertools.count(step=60).__next__)


def pids(changes):
    return {event.device: [process.pid for process in event.processes] for event in changes}


def test_a_process_is_reported_once_when_it_comes_and_once_when_it_goes(cards):
    cards[0].running = {os.getpid(): GIB}
    cards[1].running = {os.getpid(): GIB}
    neighbours = watch()
    assert neighbours.poll(1) == []
    parent = psutil.Process().parent()
    cards[1].running[parent.pid] = 3 * GIB
    (event,) = neighbours.poll(2)
    assert (event.step, event.device) == (2, "GPU 1")
    assert event.processes == [Neighbour(parent.pid, getpass.getuser(), parent.name(), 3 * GIB)]
    cards[1].running[parent.pid] = 4 * GIB
    assert neighbours.poll(3) == []
    del cards[1].running[parent.pid]
    assert pids(neighbours.poll(4)) == {"GPU 1": []}


def test_nvml_is_asked_only_every_few_seconds(cards):
    now = [0.0]
    neighbours = NeighbourMonitor(nvml.cards(), lambda: now[0])
    assert neighbours.poll(1) == []
    cards[0].running[STRANGER] = None
    now[0] = 1.0
    assert neighbours.poll(2) == []
    now[0] = 5.0
    assert neighbours.poll(3)[0].processes == [Neighbour(STRANGER)]


def test_a_run_on_the_cpu_has_none(cards):
    cards[0].running[STRANGER] = GIB
    assert watch(cpus(2)).poll(1) == []


def test_a_card_that_stops_listing_processes_has_not_emptied(cards):
    cards[0].running[STRANGER] = GIB
    neighbours = watch()
    assert pids(neighbours.poll(1)) == {"GPU 0": [STRANGER]}
    cards[0].unsupported = ("nvmlDeviceGetComputeRunningProcesses",)
    assert neighbours.poll(2) == []


def test_a_mig_slice_has_only_its_own_neighbours(cards):
    ours, next_door = cards[0].divide(0, 1)
    ours.running[STRANGER] = next_door.running[ANOTHER] = GIB
    assert pids(watch([Device("gpu", 0, ours.uuid)]).poll(1)) == {"GPU 0": [STRANGER]}


def test_in_a_container_the_process_that_came_with_the_run_is_its_own(cards, monkeypatch):
    simulated.contain(monkeypatch)
    monkeypatch.setattr(processes, "uses_cuda", lambda pid: False)
    cards[0].running[STRANGER] = GIB
    neighbours = watch(nvml.cards()[:1])
    cards[0].running[OWN_ON_HOST] = GIB
    assert pids(neighbours.poll(1)) == {"GPU 0": [STRANGER]}
    cards[0].running[ANOTHER] = GIB
    assert pids(neighbours.poll(2)) == {"GPU 0": [STRANGER, ANOTHER]}


def test_in_a_container_no_process_that_may_be_the_runs_is_reported(cards, monkeypatch):
    simulated.contain(monkeypatch)
    monkeypatch.setattr(processes, "uses_cuda", lambda pid: pid == os.getpid())
    cards[0].running[OWN_ON_HOST] = GIB
    neighbours = watch(nvml.cards()[:1])
    cards[0].running[STRANGER] = GIB
    assert neighbours.poll(1) == []
    del cards[0].running[STRANGER]
    assert neighbours.poll(2) == []
    cards[0].running[STRANGER] = GIB
    assert pids(neighbours.poll(3)) == {"GPU 0": [STRANGER]}


def test_in_a_container_the_run_is_the_process_on_all_of_its_cards(cards, monkeypatch):
    simulated.contain(monkeypatch)
    cards[0].running = {OWN_ON_HOST: GIB}
    cards[1].running = {OWN_ON_HOST: GIB, os.getppid(): GIB}
    (event,) = watch().poll(1)
    # The host's pid happens to be in use here too, by a process that has no card open.
    assert (event.device, event.processes) == ("GPU 1", [Neighbour(os.getppid(), memory=GIB)])
