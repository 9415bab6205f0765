"""Checks that an exported model predicts, in each runtime, what the model does."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import treelite
from onnx.reference import ReferenceEvaluator

from gpugbdt import GBDTIntervalRegressor

_TYPES = {"tensor(double)": np.float64, "tensor(float)": np.float32, "tensor(int64)": np.int64}
_REFERENCE_ROWS = 40  # it walks the trees in Python


def predictions(model, X, **keywords):
    values = (model.predict_proba if hasattr(model, "classes_") else model.predict)(X, **keywords)
    return np.stack([label[:, 1] for label in values], axis=1) if isinstance(values, list) else values


def check_onnx(model, X, feed=None, threads=1, offset=None, **options):
    """In onnxruntime, and for some rows in the reference evaluator. `feed` is `X` as the graph takes it."""
    exported, settings = model.to_onnx(offset=offset is not None, **options), onnxruntime.SessionOptions()
    onnx.checker.check_model(exported, full_check=True)
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(exported.SerializeToString(), settings)
    feed, columns, keywords = X if feed is None else feed, session.get_inputs(), {}
    inputs = {}
    if offset is not None:
        inputs[columns.pop().name] = keywords["offset"] = offset
    if isinstance(feed, np.ndarray):
        inputs["X"] = feed
    else:
        inputs |= {i.name: feed[i.name].to_numpy(_TYPES.get(i.type, object)) for i in columns}
    # onnxruntime makes text of None and NaN by itself.
    few = {k: v[:_REFERENCE_ROWS].astype(str if v.dtype == object else v.dtype) for k, v in inputs.items()}
    with np.errstate(all="ignore"):
        by_reference = ReferenceEvaluator(exported).run(None, few)
    for outputs, rows in [(session.run(None, inputs), slice(None)), (by_reference, slice(_REFERENCE_ROWS))]:
        if hasattr(model, "classes_"):
            assert outputs[0].tolist() == model.predict(X, **keywords)[rows].tolist()
        if isinstance(model, GBDTIntervalRegressor):
            np.testing.assert_allclose(
                outputs.pop(), model.predict_interval(X)[rows], 1e-12, 1e-13, strict=True
            )
        expected = predictions(model, X, **keywords)[rows]
        np.testing.assert_allclose(outputs[-1], expected, rtol=1e-12, atol=1e-13, strict=True)


def _by_gtil(exported, matrix):
    return treelite.gtil.predict(exported, matrix, nthread=1)


def check_treelite(model, X, predict=_by_gtil, **options):
    """`predict(exported, matrix)` runs the model in one of Treelite's readers."""
    exported = treelite.Model.deserialize_bytes(model.to_treelite(**options).serialize_bytes())
    matrices = [model.to_matrix(X)]
    if not model.schema_.derived:
        matrices.append(_by_hand(exported, X) if isinstance(X, pd.DataFrame) else X)
    for matrix in matrices:
        ours, theirs = (
            predictions(model, X).reshape(len(X), -1),
            predict(exported, matrix).reshape(len(X), -1),
        )
        if hasattr(model, "classes_") and theirs.shape[1] == 1:  # of two classes, Treelite gives the second
            ours = ours[:, -1:]
        rtol = 1e-6 if model.forest_.link == "softmax" else 1e-12
        np.testing.assert_allclose(theirs, ours, rtol=rtol, atol=1e-13, strict=True)


def _by_hand(exported, X):
    """As docs/export.md describes the matrix."""
    matrix = X[exported.attributes["columns"]].copy()
    for name, levels in exported.attributes["categories"].items():
        codes = pd.Index(levels).get_indexer(X[name])
        matrix[name] = np.where(X[name].isna(), np.nan, np.where(codes < 0, len(levels), codes))
    return matrix.to_numpy(np.float64)
