"""Whether two sketches show the same picture, in the same frame."""

import numpy as np

from prep_ops.imaging.likeness.sketch import FINE, Sketch

_LEAST_CORRELATION, _LEAST_WITH_STRAYS = 0.9, 0.75
_STRAY_LEVELS, _MOST_STRAY = 24, 0.08  # Room for a watermark.
_GREY_TINT = 1.5
_LEAST_GAIN, _MOST_GAIN = 1.02, 1.3
_PLACES = np.linspace(-1, 1, FINE, dtype=np.float32)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first.ravel() - first.mean(), second.ravel() - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + 1e-6))


def are_copies(first: Sketch, second: Sketch) -> bool:
    """Either may be mirrored, recompressed, resized, brighter, grey or watermarked."""
    if correlation(first.grey, second.grey[:, ::-1]) > correlation(first.grey, second.grey):
        second = second.mirrored()
    if not textures_agree(first.grey, second.grey):
        return False
    if first.fine is None or second.fine is None:
        return colours_agree(first.tint, second.tint) and _tones_agree(first.grey, second.grey)
    one_is_grey = _is_grey(first.tint) != _is_grey(second.tint)
    return (
        colours_agree(first.tint, second.tint, most=0.25)
        and textures_agree(first.fine, second.fine, faintest=5)
        and _details_agree(first.fine, second.fine, 1.05 if one_is_grey else _MOST_GAIN)
    )


def textures_agree(first: np.ndarray, second: np.ndarray, faintest: float = 2, most: float = 0.1) -> bool:
    """Whether the tone rises and falls in the same places along the rows, however faintly.

    Two pages of small print have the same margins and lines. Only this tells them apart.
    """
    one, other = np.diff(first, axis=1), np.diff(second, axis=1)
    is_telling = np.minimum(np.abs(one), np.abs(other)) >= faintest
    return bool(np.count_nonzero(is_telling & (one * other < 0)) <= most * np.count_nonzero(is_telling) + 2)


def _is_grey(tint: np.ndarray) -> bool:
    return bool(np.abs(tint).max() <= _GREY_TINT)


def colours_agree(first: np.ndarray, second: np.ndarray, most: float = 0.4) -> bool:
    if _is_grey(first) or _is_grey(second):
        return True
    apart, strength = np.linalg.norm(first - second), max(np.linalg.norm(first), np.linalg.norm(second))
    return bool(apart <= most * (strength + 1.5 * first.size**0.5))


def _tones_agree(first: np.ndarray, second: np.ndarray) -> bool:
    darker, brighter = sorted((first.ravel(), second.ravel()), key=np.sum)
    curve = np.vander(darker / 255, 3)  # Not a line: brightening clips the highlights.
    expected = curve @ np.linalg.lstsq(curve, brighter)[0]
    is_stray = np.abs(expected - brighter) > _STRAY_LEVELS
    if is_stray.mean() > _MOST_STRAY or correlation(darker, brighter) < _LEAST_WITH_STRAYS:
        return False
    return correlation(darker[~is_stray], brighter[~is_stray]) >= _LEAST_CORRELATION


def _details_agree(first: np.ndarray, second: np.ndarray, most_gain: float) -> bool:
    """For pictures that are mostly background. Nothing may differ but the brightness, and one added line of text."""
    darker, brighter = sorted((first, second), key=np.sum)
    is_telling = (darker > 16) & (brighter < 245)
    gain = np.median(brighter[is_telling] / darker[is_telling]) if is_telling.any() else 1
    if gain > _LEAST_GAIN:  # A colour gains less where one of its channels is full.
        darker = np.clip(brighter, darker, darker * most_gain)
    down, across = np.gradient((darker + brighter) / 2)
    edges = np.hypot(down, across)
    # What a slight shift, zoom or blur explains is no difference.
    bend = np.gradient(down, axis=0) + np.gradient(across, axis=1)
    causes = np.stack([across, across * _PLACES, down, down * _PLACES[:, None], bend], axis=-1).reshape(-1, 5)
    difference = (brighter - darker).ravel()
    amounts = np.clip(np.linalg.lstsq(causes.T @ causes, causes.T @ difference)[0], -1, 1)
    left = (difference - causes @ amounts).reshape(FINE, FINE)
    differs = np.abs(left) > 14 + 0.4 * (edges + np.abs(bend))
    return int(differs.sum()) <= 2 or _is_added_line(differs, left, edges)


def _is_added_line(differs: np.ndarray, left: np.ndarray, edges: np.ndarray) -> bool:
    rows, columns = np.nonzero(differs)
    high, wide = int(np.ptp(rows)), int(np.ptp(columns))
    is_a_line = high <= FINE // 10 and wide >= max(FINE // 8, 3 * high)
    is_one_sided = abs(np.sign(left[differs]).mean()) > 0.95
    elsewhere = np.delete(edges, np.s_[max(0, rows.min() - 2) : rows.max() + 3], axis=0)
    return bool(is_a_line and is_one_sided and np.count_nonzero(elsewhere > 0.5) >= 2 * len(rows))
