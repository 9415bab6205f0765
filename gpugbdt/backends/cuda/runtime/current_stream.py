"""Sets CuPy's current stream for a block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def using(stream: Any) -> Iterator[None]:
    """Keep `stream` current inside the block, and restore the caller's stream afterwards.

    Leaving any `with stream` block, such as the one inside CuPy's `get` of a strided array, returns to the
    enclosing block's stream and forgets one that `use` has set. So this both enters and restores.
    """
    import cupy

    before = cupy.cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        before.use()
