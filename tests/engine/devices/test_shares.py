"""`--memory` on simulated cards: what is refused, how a run is sized, and who is a stranger."""

import itertools
import os
import subprocess
import sys

import pytest

from gputui.engine import client
from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.neighbours import NeighbourMonitor
from gputui.engine.devices.processes import WORKER_MODULE
from gputui.engine.errors import InputError
from gputui.engine.events import Neighbours, Notice
from gputui.engine.training import memory_fit
from gputui.engine.training.sizing import weakest_gpu
from support import cards as simulated
from support.cards import GIB, NO_PID

SHARE = Request(gpus=[0], memory=10 * GIB)


@pytest.fixture
def cards(monkeypatch, home):
    simulated.contain(monkeypatch, False)
    monkeypatch.setenv("GPUTUI_TRY_ANYWAY", "1")
    cards = simulated.install(monkeypatch, 2)
    cards[1].total = 24 * GIB
    return cards


@pytest.fixture
def waiting_process():
    """Starts a child with these words in its command, and returns its pid."""
    children = []

    def start(*words):
        command = [sys.executable, "-Sc", "print(flush=True); open(0).read()", *words]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        children[-1].stdout.readline()
        return children[-1].pid

    yield start
    for child in children:
        child.communicate()


def watch(devices, claim=None):
    return NeighbourMonitor(devices, itertools.count(step=60).__next__, claim)


@pytest.mark.parametrize(
    ("request_", "refusal"),
    [
        (Request(memory=81 * GIB), "more than a card has: .* GPU 0, with 80.0 GiB"),
        (Request(memory=30 * GIB, gpus=[1]), "more than a card has: .* GPU 1, with 24.0 GiB"),
        (Request(memory=30 * GIB, towers=2), "fits only on GPU 0"),
        (Request(memory=GIB, library="CuPy"), "CUDA's context: give at least 2.0 GiB"),
        (Request(memory=GIB // 4), "CUDA's context: give at least 512.0 MiB"),
    ],
)
def test_a_size_that_no_card_or_no_context_fits_is_refused(cards, request_, refusal):
    with pytest.raises(InputError, match=refusal):
        choice.resolve(request_)


def test_a_run_is_offered_only_cards_with_room_and_is_sized_to_its_share(cards):
    (card,) = choice.resolve(Request(memory=30 * GIB)).candidates
    assert (card.label, weakest_gpu([card]).memory) == ("GPU 0", 30 * GIB)


async def test_check_chooses_passes_for_the_share_and_refuses_what_only_the_card_would_hold(
    cards, corpus
):
    settings = {"data.train": corpus, "model.name": "transformer", "train.batch_size": 256}
    settings |= {"model.width": 1024, "model.layers": 12}

    async def needs(memory):
        request = Request(gpus=[0], memory=memory)
        report = await client.check(settings, devices=request, step=False)
        return report.data.figures["estimated_memory"]

    assert await needs(7 * GIB) <= memory_fit.budget(7 * GIB) < await needs(None)
    with pytest.raises(InputError, match=r"its share of GPU 0 \(--memory\) has 3.0 GiB"):
        await needs(3 * GIB)


async def test_without_a_gpu_check_says_that_the_size_has_no_effect(toy, home):
    report = await client.check(toy.settings(), devices=Request(memory=GIB), step=False)
    assert any("--memory has no effect" in text for text in report.data.warnings)


def test_processes_that_together_go_over_are_flagged_once_and_the_peak_is_kept(
    cards, waiting_process
):
    monitor, child = watch(choice.resolve(SHARE).candidates), waiting_process()
    cards[0].running = {os.getpid(): 6 * GIB, child: 4 * GIB, NO_PID: 30 * GIB}
    assert [type(event) for event in monitor.poll(1)] == [Neighbours]
    assert not monitor.overuse.summary
    cards[0].running[child] = 5 * GIB
    (notice,) = monitor.poll(2)
    assert "has used 11.0 GiB of GPU 0, which is over its --memory of 10.0 GiB" in notice.text
    for size in (7, 1, 6):
        cards[0].running[child] = size * GIB
        assert monitor.poll(3) == []
    assert "13.0 GiB" in monitor.overuse.summary


def test_a_driver_that_hides_the_figures_is_mentioned_once(cards):
    monitor, cards[0].running = watch(choice.resolve(SHARE).candidates), {os.getpid(): None}
    (notice,) = monitor.poll(1)
    assert isinstance(notice, Notice)
    assert "cannot be checked" in notice.text
    assert (monitor.poll(2), monitor.overuse.summary) == ([], "")


@pytest.mark.parametrize("is_visible", [True, False])
def test_a_run_that_shares_by_declaration_is_no_neighbour_but_a_stranger_is(
    cards, waiting_process, monkeypatch, is_visible
):
    monkeypatch.setattr("gputui.engine.devices.processes.descendants", lambda _: [])
    sharer = waiting_process(WORKER_MODULE) if is_visible else NO_PID
    stranger = waiting_process() if is_visible else NO_PID + 1
    devices, claim = claims.reserve(SHARE)
    with claim:
        monitor = watch(devices, claim)
        with claims.reserve(SHARE)[1]:
            cards[0].running = {os.getpid(): GIB, sharer: GIB}
            assert monitor.poll(1) == []
            cards[0].running[stranger] = GIB
            assert [process.pid for process in monitor.poll(2)[0].processes] == [stranger]
        assert monitor.poll(3) == []  # the sharer is on its way out
        (event,) = watch(devices, claim).poll(4)
        assert {process.pid for process in event.processes} == {sharer, stranger}


def test_a_live_run_may_raise_its_share_only_into_what_nobody_has_declared(cards):
    def change_to(memory):
        return claims.choose(Request(memory=memory), current=devices, holds_current=True)[0].share

    devices, claim = claims.reserve(SHARE)
    with claim:
        assert change_to(None) is None
        with claims.reserve(SHARE)[1]:
            assert change_to(70 * GIB) == 70 * GIB
            for too_much in (71 * GIB, None):
                with pytest.raises(InputError, match=r"other runs hold 10\.0 GiB of its 80"):
                    change_to(too_much)
