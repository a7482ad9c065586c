import pytest

from gputui.engine.kmeans.cpu import int16_dot


@pytest.fixture(params=["float", "int16"])
def arithmetic(request, monkeypatch):
    """Runs a test without the 16-bit searches, so that BLAS is used, and then with them."""
    if request.param == "float":
        monkeypatch.setattr(int16_dot, "AVAILABLE", False)
    elif not int16_dot.AVAILABLE:
        pytest.skip("this processor has no fast 16-bit dot product")
