from dataclasses import replace

import pytest

from gputui.engine.devices.device import Device
from gputui.engine.doctor import kmeans_probe
from gputui.engine.doctor.checks import Passed
from gputui.engine.errors import GputuiError
from gputui.engine.kmeans.cuda.shard import CudaShard


def test_the_doctor_passes_a_working_card_and_not_one_that_adds_wrongly(card, monkeypatch):
    assert isinstance(list(kmeans_probe.stages(Device("gpu", 0)))[-1], Passed)
    correct = CudaShard.totals

    def corrupted(shard, centroids):
        totals = correct(shard, centroids)
        return replace(totals, sums=totals.sums + 1)

    monkeypatch.setattr(CudaShard, "totals", corrupted)
    with pytest.raises(GputuiError, match="came out wrong"):
        list(kmeans_probe.stages(Device("gpu", 0)))
