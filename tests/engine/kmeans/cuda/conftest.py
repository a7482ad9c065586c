from dataclasses import replace

import pytest

from gputui.engine.kmeans import cuda
from support import cards, cuda_stand_in


@pytest.fixture
def real_card(monkeypatch, users_cards):
    cards.reveal(monkeypatch, users_cards)
    # CUDA reads that variable once in a process, so an earlier test may have hidden the cards.
    if reason := cuda.unavailable():
        pytest.skip(f"{reason} (on a machine with a card, run these alone, with -m gpu)")
    return cuda.driver().card(0)


@pytest.fixture
def simulated_card(monkeypatch):
    return cuda_stand_in.install(monkeypatch)[0]


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    """Device 0. A real one is made to seem small, so that a few rows make several segments."""
    card = request.getfixturevalue(f"{request.param}_card")
    monkeypatch.setattr(card, "specs", replace(card.specs, memory=cuda_stand_in.CAPACITY))
    return card
