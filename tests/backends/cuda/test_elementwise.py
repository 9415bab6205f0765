"""Emitted formulas against the interpreter, and the scatter-add against NumPy's."""

import numpy as np
import pytest

from gpugbdt.backends.cuda import open_gpu
from gpugbdt.formulas import maths, quantise, sampling, splits, sqrt
from gpugbdt.formulas.interpret import interpret
from gpugbdt.formulas.trace import trace

REALS = [0.0, -0.0, 1.0, -2.5, 0.5, 1e-310, 1e-40, 3e300, -745.2, np.inf, -np.inf, np.nan]
FORMULAS = [
    maths.softplus,
    quantise.weighted,
    sampling.times_drawn,
    splits.bounded_split_score,
    splits.cut_word,
]


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda f: f.name)
def test_formulas_give_the_interpreters_bits(cupy, formula):
    rng = np.random.default_rng(0)
    choices = {"f": np.append(REALS, rng.normal(size=50)), "i": np.arange(200), "b": np.array([False, True])}
    args = [rng.choice(choices[kind], 3000) for kind in formula.program.inputs]
    results = open_gpu(0).elementwise(formula.program, *map(cupy.asarray, args))
    for result, expected in zip(results, interpret(formula.program, *args), strict=True):
        np.testing.assert_array_equal(result.get(), expected, strict=True)


def test_comparisons_of_doubles_follow_ieee(cupy):
    """Most cards compare the bits as integers."""
    a = np.concatenate([REALS, np.negative(REALS), np.nextafter(REALS, 9)])
    program = trace(lambda a, b: (a < b, a <= b, a == b, a != b), "ff")
    results = open_gpu(0).elementwise(program, cupy.asarray(a[:, None]), cupy.asarray(a))
    for result, compare in zip(results, (np.less, np.less_equal, np.equal, np.not_equal), strict=True):
        np.testing.assert_array_equal(result.get(), compare(a[:, None], a))


@pytest.mark.parametrize("name", ["any", "all", "count_nonzero"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_logical_reductions_equal_numpys(cupy, name, axis):
    table = np.array([[0, 0, 3], [0, 2, -1]])
    for values in (table, table.T > 0, table[:, :1], table[:, 2:], table[:0] > 0):
        result = getattr(open_gpu(0).xp, name)(cupy.asarray(values), axis=axis)
        np.testing.assert_array_equal(result.get(), getattr(np, name)(values, axis=axis), strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "u2", "u1", "?"])
def test_operands_broadcast_with_any_dtype_and_strides(cupy, dtype):
    program = trace(lambda a, b, c: (sqrt(a) * b + c, a < b), "ffi")
    a, b = (np.arange(40).reshape(5, 8) * 1.5).astype(dtype), np.float32([[1e-42], [2], [3], [4]])
    on_device = cupy.asarray(a)
    for args, host in [
        ((on_device.T[::-2], cupy.asarray(b), 3), (a.T[::-2], b, 3)),
        ((on_device[1], 0.1, np.int64(-7)), (a[1], 0.1, -7)),
        ((on_device[1, 2], np.float64(2), True), (a[1, 2], 2.0, True)),
        ((on_device[:0], 1, 1), (a[:0], 1, 1)),
    ]:
        for result, expected in zip(
            open_gpu(0).elementwise(program, *args), interpret(program, *host), strict=True
        ):
            np.testing.assert_array_equal(result.get(), expected, strict=True)


@pytest.mark.parametrize(("n", "n_groups"), [(0, 3), (5000, 7), (5000, 3000)])
def test_group_sums(cupy, n, n_groups):
    rng = np.random.default_rng(0)
    values, group = rng.integers(-(2**50), 2**50, n), rng.integers(0, n_groups, n).astype(np.int32)
    expected = np.zeros(n_groups, np.int64)
    np.add.at(expected, group, values)
    sums = open_gpu(0).group_sums(cupy.asarray(values), cupy.asarray(group), n_groups)
    np.testing.assert_array_equal(sums.get(), expected)
