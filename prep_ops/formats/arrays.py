"""Upstream files that hold images as arrays: IDX, and the planar batches of CIFAR-10 and downsampled ImageNet."""

import gzip
import math
import struct
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from prep_ops.errors import InputError
from prep_ops.formats.safe_pickle import load_pickle

_MAX_IDX_BYTES = 2**31


def read_idx(file: IO[bytes], origin: str) -> np.ndarray:
    """An array of labels, or of grey images. The file may be gzipped."""
    zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if zipped else file
    try:
        (magic,) = struct.unpack(">I", stream.read(4))
        if magic not in (2049, 2051):
            raise ValueError(f"it starts with {magic}, not 2049 or 2051")
        shape = struct.unpack(f">{magic - 2048}I", stream.read(4 * (magic - 2048)))
        if math.prod(shape) > _MAX_IDX_BYTES:
            raise ValueError(f"its shape {shape} is over 2 GiB")
        data = stream.read(math.prod(shape) + 1)
        if len(data) != math.prod(shape):
            raise ValueError(f"its length does not fit its shape {shape}")
    except (ValueError, struct.error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{origin}: not a whole IDX file: {error}") from None
    return np.frombuffer(data, np.uint8).reshape(shape)


def read_batch(file: IO[bytes], origin: str) -> tuple[np.ndarray, list[int]]:
    """A pickle or npz batch, as images (count x height x width x 3) and their labels."""
    is_npz = file.read(2) == b"PK"
    file.seek(0)
    try:
        batch: Any = np.load(file, allow_pickle=False) if is_npz else load_pickle(file, origin)
        batch = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
        images, labels = from_planes(batch["data"]), [int(label) for label in batch["labels"]]
        if len(images) != len(labels):
            raise ValueError(f"it has {len(images)} images and {len(labels)} labels")
    except (KeyError, TypeError, ValueError, IndexError, zipfile.BadZipFile) as error:
        raise InputError(f"{origin}: not a batch with `data` and `labels`: {error}") from None
    return images, labels


def from_planes(rows: Any) -> np.ndarray:
    """Each row holds a square image's whole red plane, then its green, then its blue."""
    rows = np.asarray(rows)
    if rows.dtype != np.uint8 or rows.ndim != 2:
        raise ValueError(f"its pixels are {rows.dtype} {rows.shape}, not rows of uint8")
    side = math.isqrt(rows.shape[1] // 3)
    return rows.reshape(len(rows), 3, side, side).transpose(0, 2, 3, 1)
