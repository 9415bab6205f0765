"""The model file: a header, JSON that describes a tree of values, raw arrays, and a checksum.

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
from pathlib import Path
from typing import Any

import numpy as np

from .values import decode, encode

FORMAT_VERSION = 3
_MAGIC = b"\x89GPUGBDT"
_HEADER = struct.Struct("<8sIQ")  # magic, format version, length of the JSON
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def write(path: str | os.PathLike[str], content: Any) -> None:
    """Save `content`. A failure leaves whatever was at `path` whole."""
    arrays: list[np.ndarray] = []
    text = json.dumps(encode(content, arrays)).encode()
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    checksum = hashlib.sha256()
    try:
        with open(draft, "xb") as file:
            for piece in (
                _HEADER.pack(_MAGIC, FORMAT_VERSION, len(text)),
                text,
                *(a.tobytes() for a in arrays),
            ):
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
    return decode(json.loads(bytes(body[:length])), io.BytesIO(body[length:]))
