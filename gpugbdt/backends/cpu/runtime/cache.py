"""Keeps compiled kernels on disk. Whatever is wrong with the disk or a file, the kernel is compiled again.

Numba's own cache hands a damaged file to pickle and LLVM unchecked, raises if it cannot write, and ignores a
folder that it can only read, as in a container.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folders() -> list[Path]:
    """All are read, and the first that can be written gets new files."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "gpugbdt")]
    own = AppDirs(appname="numba", appauthor=False).user_cache_dir
    return [Path(__file__).with_name("__pycache__"), Path(own, "gpugbdt")]


class CacheFile:
    """A checksum and some content, under a name that also tells the compiler and the processor."""

    def __init__(self, name: str) -> None:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        target = repr((versions, cpu_target.target_context.codegen().magic_tuple())).encode()
        self.name = f"{name}.{hashlib.sha256(target).hexdigest()[:12]}.kernel"

    def read(self) -> bytes | None:
        for folder in folders():
            with contextlib.suppress(OSError):
                data = (folder / self.name).read_bytes()
                if data[:_CHECKSUM_BYTES] == self._checksum(content := data[_CHECKSUM_BYTES:]):
                    return content
        return None

    def write(self, content: bytes) -> None:
        for folder in folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            with contextlib.suppress(OSError):
                try:
                    folder.mkdir(parents=True, exist_ok=True)
                    draft.write_bytes(self._checksum(content) + content)
                    draft.replace(folder / self.name)
                    return
                finally:
                    draft.unlink(missing_ok=True)

    def _checksum(self, content: bytes) -> bytes:
        """It covers the name too, so that one kernel's file cannot pass for another's."""
        return hashlib.sha256(self.name.encode() + content).digest()


class KernelCache(NullCache):
    """What Numba asks for one function. Its `name` must tell its signature and sources from all others."""

    def __init__(self, name: str) -> None:
        self._file = CacheFile(name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        code = self._file.read()
        return CompileResult._rebuild(context, *pickle.loads(code)) if code else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses that hold only in this process
            self._file.write(dumps(compiled._reduce()))
