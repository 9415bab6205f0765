"""CuPy reads float32 denormals as zero, yet each is a level or a label of its own."""

import numpy as np
from numpy.testing import assert_array_equal

from tests.data.common import prepared


def test_denormals_on_a_gpu_stay_distinct(cupy):
    values = np.float32([-2e-39, 0, 1e-45, 3e-40, 1])
    column = cupy.asarray(np.tile(values, 20))
    data = prepared(column[:, None], column, device="cuda", labels=True, categorical_features=[0])
    assert_array_equal(data.schema.columns[0].levels, values, strict=True)
    assert_array_equal(data.classes, values, strict=True)
