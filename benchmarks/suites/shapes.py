"""The seven shapes: 100 rounds at learning rate 0.1 with 256 bins. A GPU gets device and host input."""

from __future__ import annotations

from functools import partial

from ..case import Case
from ..peers import matched
from ..workloads import SHAPES, synthetic

_ROUNDS = 100


def cases(device: str) -> list[Case]:
    inputs = {"": False} if device == "cpu" else {"": True, " from host": False}
    return [
        Case(
            name + suffix,
            partial(synthetic, shape.on(device)),
            matched(device, every_peer=True, n_estimators=_ROUNDS, max_depth=shape.depth),
            device_input=device_input,
            rounds=_ROUNDS,
        )
        for name, shape in SHAPES.items()
        for suffix, device_input in inputs.items()
    ]
