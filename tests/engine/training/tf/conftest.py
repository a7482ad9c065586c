import pytest


@pytest.fixture(scope="session", autouse=True)
def towers_are_open(device_names):
    """Every test here uses TensorFlow."""
