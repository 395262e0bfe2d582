"""256-bit hashes that differ in few bits when their pictures are alike."""

import hashlib
import struct
from functools import cache

import numpy as np

HASH_BITS = 256
_LOW = 32  # How many of the lowest frequencies steady the others.
_STEADYING = 0.35


def random_signs(name: str, rows: int, columns: int) -> np.ndarray:
    """Stored hashes depend on these, so they do not come from numpy's generators, which may change."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(name.encode()).digest(rows * columns // 8), np.uint8))
    return bits.reshape(rows, columns).astype(np.float32) * 2 - 1


@cache
def _waves(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    cosines = np.cos(np.pi * np.outer(np.arange(32), np.arange(side) + 0.5) / side).astype(np.float32)
    # Mirroring leaves the even horizontal frequencies as they are, so only those are used.
    waves = sorted((down**2 + across**2, down, across) for down in range(32) for across in range(0, 32, 2))
    squares, down, across = np.array(waves[1 : HASH_BITS + 1]).T
    mixing = random_signs("steadying", HASH_BITS, _LOW) * _STEADYING / _LOW**0.5
    return cosines, down * 32 + across, np.sqrt(squares), mixing


def _with_lines_faded(grey: np.ndarray) -> np.ndarray:
    """On a smooth picture, a line of watermark would outweigh everything else."""
    padded, side = np.concatenate([grey[:1], grey[:1], grey, grey[-1:], grey[-1:]]), len(grey)
    low, high = np.minimum(padded[:-1], padded[1:]), np.maximum(padded[:-1], padded[1:])
    # The median of five rows. Sorting them takes several times as long.
    second, third = np.maximum(low[:side], low[3:]), np.minimum(high[:side], high[3:])
    usual = np.maximum(np.minimum(second, third), np.minimum(np.maximum(second, third), grey))
    most = max(np.abs(usual[1:] - usual[:-1]).sum() / (grey.size - side), 1)
    return np.asarray(usual + np.minimum(np.maximum(grey - usual, -most), most))


def picture_hash(grey: np.ndarray) -> bytes:
    """The signs of a square picture's lowest cosine frequencies."""
    cosines, chosen, frequency, mixing = _waves(len(grey))
    grey = _with_lines_faded(grey)
    strengths = (cosines @ (grey - grey.sum() / grey.size) @ cosines.T).ravel()[chosen] * frequency
    # A frequency that is all but absent has a random sign. A little of the strong ones decides it instead.
    return np.packbits(strengths + mixing @ strengths[:_LOW] > 0).tobytes()


def vector_hashes(vectors: np.ndarray) -> list[bytes]:
    """Each bit says on which side of a fixed plane a vector lies, so the distance grows with the angle."""
    sides = vectors.astype(np.float32) @ random_signs("planes", vectors.shape[1], HASH_BITS) > 0
    return [row.tobytes() for row in np.packbits(sides, axis=1)]


def hash_words(hashed: bytes) -> dict[str, int]:
    """As the columns of a table."""
    return dict(zip("abcd", struct.unpack(">4Q", hashed), strict=True))
