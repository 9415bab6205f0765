"""The hot kernels keep their values in registers, on each kind of card and in each variant that it runs.

A spill in the histogram kernel has cost a fifth of its speed, and no test without a GPU would see that.
"""

import re

import numpy as np
import pytest

from gpugbdt.backends.cuda.grow import variants
from gpugbdt.backends.cuda.grow.pool import struct_types
from gpugbdt.backends.cuda.grow.records import RecordShape
from gpugbdt.backends.cuda.runtime.kernels import OPTIONS
from gpugbdt.losses.classification import BinaryLogLoss, MulticlassLogLoss
from gpugbdt.losses.regression import SquaredError
from gpugbdt.losses.survival import AFT
from tests.emulator import nvrtc

SHARED_LIMITS = {"sm_75": 64 << 10, "sm_86": 99 << 10, "sm_90": 227 << 10, "sm_120": 99 << 10}


@pytest.fixture(params=["sm_75-12", "sm_86-12", "sm_90-12", "sm_120-12", "sm_90-13", "sm_120-13"])
def card(request):
    """An architecture, and a major version of NVRTC."""
    architecture, version = request.param.split("-")
    if not nvrtc.library(version):
        pytest.skip(f"needs the wheel of NVRTC {version}")
    return architecture, version


def assert_no_spills(file, card, **settings):
    """Returns ptxas's line on each kernel."""
    log = nvrtc.compile_source(file.source(**settings), (*OPTIONS, "--ptxas-options=-v"), *card)
    found = re.findall(r"entry function '(\w+)'.*?(\d+) bytes stack frame.*?(Used [^\n]*)", log, re.DOTALL)
    assert found and {name for name, stack, _ in found if int(stack)} <= {"settle"}, log  # a thread per tree
    return {name: line for name, _, line in found}


def test_histograms(card):
    unit, in_record = {"UNIT_HESSIAN": True}, {"UNIT_HESSIAN": True, "IN_RECORD": True}
    counted, vector = {"SUMMED_CHANNELS": 3}, {"SUMMED_CHANNELS": 8, **struct_types(7)}
    cases = {9: [in_record], 17: [{}], 28: [{}, counted], 41: [{}, unit, counted, vector], 2000: [{}, unit]}
    for n_columns, kinds in cases.items():
        shape = RecordShape.choose(n_columns, SHARED_LIMITS[card[0]]).settings()
        for kind in kinds:
            (line,) = assert_no_spills(variants.HISTOGRAMS, card, **shape, **kind).values()
            assert "smem" not in line  # its dynamic shared memory is all that a T4 has
    assert_no_spills(variants.SPARSE_HISTOGRAMS, card)


def test_gradients(card):
    for loss, settings in [
        (SquaredError, {"UNIT_HESSIAN": True}),
        (BinaryLogLoss, {}),
        (MulticlassLogLoss, {"WEIGHTED": True}),
        (BinaryLogLoss, {"WEIGHTED": True, "SAMPLED": True}),
    ]:
        assert_no_spills(variants.GRADIENTS, card, derivatives=loss().program("derivatives"), **settings)
    longest = AFT().program("derivatives")
    assert_no_spills(variants.GRADIENTS, card, derivatives=longest, LONG_FORMULA=True, WEIGHTED=True)


def test_routing(card):
    for settings in [{}, {"Position": np.dtype("u1"), "CATEGORICAL": True}, {"TABLE": "CSR"}]:
        assert_no_spills(variants.ROUTING, card, **settings)


def test_split_search(card):
    for settings in [
        {},
        {"STRETCH": 4},
        {"RANDOM_CUTS": True},
        {"SPARSE": True},
        {"BOUNDED": True},
        {"STRETCH": 4, "SUMMED_CHANNELS": 3},
        {"SUMMED_CHANNELS": 8, **struct_types(7)},
    ]:
        assert_no_spills(variants.NUMERIC_SPLITS, card, **settings)
