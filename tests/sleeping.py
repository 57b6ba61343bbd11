"""Models whose ratios a busy machine hardly moves. A scheduler wakes a sleeper at once, and makes a spinner wait."""

import pytest

UNIT_SECONDS = 0.008


def sleeping(units):
    """Return the source of a function `f` whose calls take that many units, which may be an expression."""
    return f"import os, time\ndef f(x):\n    time.sleep(({units}) * {UNIT_SECONDS})\n    return x @ x\n"


def roughly(figure):
    """Match a figure of such a model. The figures that a test must tell apart differ by half or more."""
    return pytest.approx(figure, rel=0.2)
