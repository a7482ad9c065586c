import pytest

from gputui.engine.kmeans.cpu import shorts


@pytest.fixture(params=["floats", "shorts"])
def arithmetic(request, monkeypatch):
    """Runs a test without the 16-bit searches, which leaves BLAS in charge, and then with them."""
    if request.param == "floats":
        monkeypatch.setattr(shorts, "AVAILABLE", False)
    elif not shorts.AVAILABLE:
        pytest.skip("this processor has no AVX-512 VNNI")
