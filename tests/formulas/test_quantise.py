"""Integer gradients against float arithmetic."""

import numpy as np
import pytest

from gpugbdt.formulas.quantise import narrowed


@pytest.mark.parametrize("shift", range(7))
def test_narrowing_rounds_half_to_even(shift):
    values = (np.arange(-300, 300) + np.array([[0], [2**30 - 299], [300 - 2**30]])).ravel()
    expected = np.rint(values / 2**shift)
    np.testing.assert_array_equal(narrowed(values, 2.0**-shift, 0), expected)
    np.testing.assert_array_equal(narrowed(values, 2.0**-shift, 1)[values > 0], expected[values > 0].clip(1))
