"""Collects the inputs, constants and operators of an ONNX graph."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._version import __version__
from ..extras import require

if TYPE_CHECKING:
    import onnx
    from numpy.typing import ArrayLike, DTypeLike

ML, RUNTIME = "ai.onnx.ml", "com.microsoft"  # the second has onnxruntime's own operators
_OPSETS, _IR_VERSION = {"": 21, ML: 5}, 10  # the oldest that have TreeEnsemble


class Graph:
    """Values are known by name. The names made here keep clear of `reserved`, the user's column names."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.onnx = require("onnx", "onnx")
        self._taken = set(reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: DTypeLike, *shape: int, note: str = "") -> str:
        """An input with a first axis of rows, and then `shape`."""
        self._taken.add(name)
        self._inputs.append(self._describe(name, dtype, shape, note))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, *shape: int) -> None:
        name = self.fresh(name)
        self._nodes.append(self.onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._describe(name, dtype, shape, ""))

    def apply(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> str:
        """The operator's first output. An input that is not a name becomes a constant."""
        return self.apply_all(operator, *inputs, n_outputs=n_outputs, **attributes)[0]

    def apply_all(self, operator: str, *inputs: Any, n_outputs: int, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [self.fresh(f"{operator}_{len(self._taken)}") for _ in range(n_outputs)]
        attributes = {k: self._tensor(v) if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
        self._nodes.append(self.onnx.helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.apply("Cast", value, to=self._type(dtype))

    def columns(self, value: str, start: int, stop: int = sys.maxsize) -> str:
        return self.apply("Slice", value, [start], [stop], [1])

    def look_up(self, value: str, keys: np.ndarray, values: np.ndarray, default: Any) -> str:
        fallback = np.array([default], values.dtype)
        return self.apply(
            "LabelEncoder", value, domain=ML, keys_tensor=keys, values_tensor=values, default_tensor=fallback
        )

    def model(self) -> onnx.ModelProto:
        helper = self.onnx.helper
        opsets = _OPSETS | {node.domain: 1 for node in self._nodes if node.domain == RUNTIME}
        return helper.make_model(
            helper.make_graph(self._nodes, "gpugbdt", self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
            ir_version=_IR_VERSION,
            producer_name="gpugbdt",
            producer_version=__version__,
        )

    def fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _type(self, dtype: DTypeLike) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _describe(
        self, name: str, dtype: DTypeLike, shape: tuple[int, ...], note: str
    ) -> onnx.ValueInfoProto:
        return self.onnx.helper.make_tensor_value_info(name, self._type(dtype), ["rows", *shape], note)

    def _tensor(self, value: ArrayLike, name: str | None = None) -> onnx.TensorProto:
        return self.onnx.numpy_helper.from_array(np.asarray(value), name)

    def _constant(self, value: ArrayLike) -> str:
        self._constants.append(self._tensor(value, self.fresh(f"constant_{len(self._taken)}")))
        return self._constants[-1].name
