"""These tests reach the kernels of large tables with small ones."""

import pytest

from gpugbdt.backends.cuda.grow import layout


@pytest.fixture(autouse=True)
def specialised_kernels(monkeypatch):
    monkeypatch.setattr(layout, "_FEWEST_SPECIALISED_ROWS", 0)
