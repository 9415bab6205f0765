"""Checks a sparse matrix's indices. SciPy's and CuPy's routines, like our kernels, write where they point."""

from __future__ import annotations

from typing import Any

from .arrays import any_true, beside


def checked_csr(matrix: Any, what: str) -> Any:
    """The matrix as CSR. Converting it already trusts the indices of most formats."""
    if matrix.ndim == 1:
        matrix = matrix.tocoo().reshape(-1, 1)
    problem = _problem(matrix)
    if problem is None and matrix.format != "csr":
        matrix = matrix.tocsr()
        problem = _problem(matrix)
    if problem:
        raise ValueError(f"{what} is not a valid sparse matrix of shape {matrix.shape}: {problem}.")
    return matrix


def _problem(matrix: Any) -> str | None:
    if matrix.format == "lil":
        agree = len(matrix.rows) == matrix.shape[0] and [*map(len, matrix.rows)] == [*map(len, matrix.data)]
        return None if agree else "its rows and data differ in length"
    if matrix.format not in ("coo", "csr", "csc", "bsr"):  # the others hold no arrays of indices
        return None
    with beside(matrix.data):
        if matrix.format != "coo":
            return _compressed_problem(matrix)
        if not len(matrix.row) == len(matrix.col) == len(matrix.data):
            return "its indices and data differ in length"
        return _outside(matrix.row, matrix.shape[0], "row") or _outside(matrix.col, matrix.shape[1], "column")


def _compressed_problem(matrix: Any) -> str | None:
    starts, by_column = matrix.indptr, matrix.format == "csc"
    sizes = [
        size // block for size, block in zip(matrix.shape, getattr(matrix, "blocksize", (1, 1)), strict=True)
    ]
    n_lines, length = sizes[::-1] if by_column else sizes
    if len(starts) != n_lines + 1 or starts[0] != 0 or any_true(starts[1:] < starts[:-1]):
        return f"indptr must rise from 0, in {n_lines + 1} entries"
    stored = int(starts[-1])
    if stored > min(len(matrix.indices), len(matrix.data)):
        return "indptr runs past the end of its indices or data"
    return _outside(matrix.indices[:stored], length, "row" if by_column else "column")


def _outside(indices: Any, size: int, axis: str) -> str | None:
    low, high = (int(indices.min()), int(indices.max())) if len(indices) else (0, -1)
    if low >= 0 and high < size:
        return None
    return f"it has the {axis} index {low if low < 0 else high}, outside 0 to {size - 1}"
