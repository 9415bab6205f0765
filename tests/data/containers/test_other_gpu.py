"""Input on one GPU serves a fit or a prediction on another device, and results return to that GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpugbdt import Dataset, cross_validate
from tests.data.common import classifier, regressor
from tests.data.containers.test_device_input import table
from tests.helpers import assert_same_forest

HOST = table(200)
SMALL = {"n_estimators": 2, "max_depth": 2, "categorical_features": [2]}
pytestmark = pytest.mark.parametrize("device", ["cuda:0", "cpu"])


@pytest.fixture
def inputs(machine):
    import cupy

    with cupy.cuda.Device(1):
        return [cupy.asarray(array) for array in HOST]


def test_fit_and_predict(inputs, device):
    expected = classifier(**SMALL).fit(*HOST, eval_set=[HOST])
    model = classifier(device=device, **SMALL).fit(*inputs, eval_set=[tuple(inputs)])
    assert_same_forest(model, expected)
    for result in (model.predict_proba(inputs[0]), [*model.staged_predict_proba(inputs[0])][-1]):
        assert result.device.id == 1
        assert_array_equal(result.get(), expected.predict_proba(HOST[0]))


def test_batches(inputs, device):
    batches = [tuple(array[rows] for array in inputs) for rows in (slice(99), slice(99, None))]
    model = regressor(device=device, **SMALL).fit(Dataset.from_batches(lambda: batches))
    assert_same_forest(model, regressor(**SMALL).fit(*HOST))


def test_cross_validation(inputs, device):
    expected, found = (
        cross_validate(regressor(device=place, **SMALL), X, y, sample_weight=weight, cv=2).predictions
        for place, (X, y, weight) in [("cpu", HOST), (device, inputs)]
    )
    assert isinstance(found, np.ndarray)
    assert_array_equal(found, expected)
