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
    return cosines, down * 32 + across, np.sqrt(squares), mixing.astype(np.float64)


def _with_lines_faded(greys: np.ndarray) -> np.ndarray:
    """On a smooth picture, a line of watermark would outweigh everything else."""
    side = greys.shape[1]
    padded = greys[:, np.arange(-2, side + 2).clip(0, side - 1)]
    low, high = np.minimum(padded[:, :-1], padded[:, 1:]), np.maximum(padded[:, :-1], padded[:, 1:])
    # The median of five rows. Sorting them takes several times as long.
    second, third = np.maximum(low[:, :side], low[:, 3:]), np.minimum(high[:, :side], high[:, 3:])
    usual = np.maximum(np.minimum(second, third), np.minimum(np.maximum(second, third), greys))
    most = np.maximum(_means(np.abs(usual[:, 1:] - usual[:, :-1])), 1)
    return np.ascontiguousarray(usual + np.minimum(np.maximum(greys - usual, -most), most))


def _means(pictures: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(pictures).reshape(len(pictures), -1)
    return np.asarray(rows.sum(axis=1) / rows.shape[1])[:, None, None]


def picture_hashes(greys: np.ndarray) -> list[bytes]:
    """The signs of each square picture's lowest cosine frequencies.

    Each has its own products of matrices, so that its rounding does not depend on the others.
    """
    cosines, chosen, frequency, mixing = _waves(greys.shape[1])
    greys = _with_lines_faded(greys)
    spectra = (cosines @ (greys - _means(greys)) @ cosines.T).reshape(len(greys), -1)
    strengths = np.ascontiguousarray(spectra[:, chosen] * frequency)[..., None]
    # A frequency that is all but absent has a random sign. A little of the strong ones decides it instead.
    return [each.tobytes() for each in np.packbits(strengths + mixing @ strengths[:, :_LOW] > 0, axis=1)]


def vector_hashes(vectors: np.ndarray) -> list[bytes]:
    """Each bit says on which side of a fixed plane a vector lies, so the distance grows with the angle."""
    sides = vectors.astype(np.float32) @ random_signs("planes", vectors.shape[1], HASH_BITS) > 0
    return [row.tobytes() for row in np.packbits(sides, axis=1)]


def hash_words(hashed: bytes) -> dict[str, int]:
    """The hash as four 64-bit numbers, which are the columns `a` to `d` of a table."""
    return dict(zip("abcd", struct.unpack(">4Q", hashed), strict=True))
