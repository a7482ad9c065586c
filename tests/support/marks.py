"""Cases of a parametrised test that wait for `make soak`."""

import pytest


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.soak) for case in cases]
