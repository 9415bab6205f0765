"""The model file: a header, JSON that describes a tree of values, its arrays, and a checksum.

The layout is described in docs/model-file.md.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import struct
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .values import decode, encode

FORMAT_VERSION = 4
_MAGIC = b"\x89GPUGBDT"
_HEADER = struct.Struct("<8sIQ")  # magic, format version, length of the stored JSON
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# So that a small file cannot fill the memory, it may expand to the larger of these. Models expand two- to
# fivefold. The rare one that compresses better than the limit is padded.
_FREE_BYTES, _MOST_EXPANSION = 16 << 20, 32
# What `json`, NumPy and the scalars' parsers raise for nonsense.
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError, RecursionError


def _deflated(pieces: Iterable[bytes], strategy: int) -> bytes:
    compressor = zlib.compressobj(strategy=strategy)
    return b"".join([*map(compressor.compress, pieces), compressor.flush()])


def _inflated(data: memoryview, most: int) -> bytes:
    decompressor = zlib.decompressobj()
    result = decompressor.decompress(data, most + 1)
    if len(result) > most:
        raise ValueError("it expands to more than a model of its size can")
    if not decompressor.eof:
        raise ValueError("its compressed data end early")
    return result


def _pieces(content: Any) -> list[bytes]:
    """All but the checksum."""
    arrays: list[np.ndarray] = []
    text = json.dumps(encode(content, arrays)).encode()
    size = len(text) + sum(a.nbytes for a in arrays)
    text = _deflated([text], zlib.Z_DEFAULT_STRATEGY)
    data = _deflated((a.tobytes() for a in arrays), zlib.Z_RLE)  # a search for matches would find few
    padding = max(size // _MOST_EXPANSION - len(text) - len(data), 0) if size > _FREE_BYTES else 0
    return [_HEADER.pack(_MAGIC, FORMAT_VERSION, len(text)), text, data, bytes(padding)]


def write(path: str | os.PathLike[str], content: Any) -> None:
    """Save `content`. A failure leaves whatever was at `path` whole."""
    pieces, target = _pieces(content), Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    checksum = hashlib.sha256()
    try:
        with open(draft, "xb") as file:
            for piece in pieces:
                file.write(piece)
                checksum.update(piece)
            file.write(checksum.digest())
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Any:
    data = memoryview(Path(path).read_bytes())
    if not _MAGIC.startswith(bytes(data[: len(_MAGIC)])):
        raise ValueError(f"{path} is not a gpugbdt model file.")
    if len(data) < _HEADER.size + _CHECKSUM_BYTES:
        raise ValueError(f"{path} is truncated.")
    _, version, length = _HEADER.unpack(data[: _HEADER.size])
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this gpugbdt reads "
            f"({FORMAT_VERSION}). Upgrade gpugbdt."
        )
    if hashlib.sha256(data[:-_CHECKSUM_BYTES]).digest() != data[-_CHECKSUM_BYTES:]:
        raise ValueError(f"{path} is truncated or altered: its checksum does not match.")
    body = data[_HEADER.size : -_CHECKSUM_BYTES]
    try:
        if version < 4:
            return decode(json.loads(bytes(body[:length])), io.BytesIO(body[length:]))
        most = max(_FREE_BYTES, _MOST_EXPANSION * len(data))
        text = _inflated(body[:length], most)
        return decode(json.loads(text), io.BytesIO(_inflated(body[length:], most - len(text))))
    except (*_MALFORMED, zlib.error) as error:
        raise ValueError(f"{path} is not a valid model file: {error}.") from error
