"""Whether two sketches show the same picture, in the same frame."""

import numpy as np

from prep_ops.imaging.likeness.sketch import FINE, Sketch

_LEAST_CORRELATION, _LEAST_WITH_STRAYS = 0.9, 0.75
_STRAY_LEVELS, _MOST_STRAY = 24, 0.08  # Room for a watermark.
_GREY_TINT = 1.5
_LEAST_GAIN, _MOST_GAIN = 1.02, 1.3
_SAME_LEVELS = 5


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first.ravel() - first.mean(), second.ravel() - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + 1e-6))


def are_copies(first: Sketch, second: Sketch, is_strict: bool = False) -> bool:
    """Either may be mirrored, recompressed or resized; and unless `is_strict`, brighter, grey or watermarked.

    Only in the strict sense are two copies of one picture also copies of each other.
    """
    if correlation(first.grey, second.grey[:, ::-1]) > correlation(first.grey, second.grey):
        second = second.mirrored()
    if not textures_agree(first.grey, second.grey) or (is_strict and not _are_of_one_kind(first, second)):
        return False
    if first.fine is None or second.fine is None:
        return colours_agree(first.tint, second.tint) and _tones_agree(first.grey, second.grey, is_strict)
    one_is_grey = _is_grey(first.tint) != _is_grey(second.tint)
    return (
        colours_agree(first.tint, second.tint, most=0.25)
        and textures_agree(first.fine, second.fine, faintest=5)
        and _details_agree(first.fine, second.fine, 1.05 if one_is_grey else _MOST_GAIN, is_strict)
    )


def _are_of_one_kind(first: Sketch, second: Sketch) -> bool:
    return bool(
        (first.fine is None) == (second.fine is None)
        and np.abs(first.tint - second.tint).max() <= _SAME_LEVELS
        and abs(first.grey.mean() - second.grey.mean()) <= _SAME_LEVELS / 2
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


def _tones_agree(first: np.ndarray, second: np.ndarray, is_strict: bool) -> bool:
    """Nothing may differ but the brightness, and a watermark."""
    darker, brighter = sorted((first, second), key=np.sum)
    curve, is_stray = np.vander(darker.ravel() / 255, 3), np.zeros(darker.size, bool)  # Brightening clips highlights.
    for _ in range(2):
        left = brighter.ravel() - curve @ np.linalg.lstsq(curve[~is_stray], brighter.ravel()[~is_stray])[0]
        if (is_stray := np.abs(left) > _STRAY_LEVELS).mean() > _MOST_STRAY:
            return False
    if correlation(darker, brighter) < _LEAST_WITH_STRAYS:
        return False
    if correlation(darker.ravel()[~is_stray], brighter.ravel()[~is_stray]) < _LEAST_CORRELATION:
        return False
    inside = np.s_[1:-1, 1:-1]  # A trace of bars may be left at the rim.
    middle = (darker + brighter)[inside] / 2
    difference = left.reshape(darker.shape)[inside]
    left = _unexplained(difference, middle, ~is_stray.reshape(darker.shape)[inside].ravel())
    # A colour gains less where one of its channels is full.
    noise = _SAME_LEVELS + 6 * np.median(np.abs(left)) + 1.3 * np.mean(brighter - darker)
    differs = np.abs(left) > noise + (0.06 + np.abs(difference - left).mean() / 8) * np.hypot(*np.gradient(middle))
    return int(differs.sum()) <= 1 or (not is_strict and _is_a_watermark(differs, left))


def _unexplained(difference: np.ndarray, picture: np.ndarray, where: np.ndarray | slice = slice(None)) -> np.ndarray:
    """What a slight shift, zoom or blur explains is no difference."""
    (down, across), places = np.gradient(picture), np.linspace(-1, 1, len(picture), dtype=np.float32)
    bend = np.gradient(down, axis=0) + np.gradient(across, axis=1)
    causes = np.stack([across, across * places, down, down * places[:, None], bend], axis=-1).reshape(-1, 5)
    fitted = causes[where]
    amounts = np.clip(np.linalg.lstsq(fitted.T @ fitted, fitted.T @ difference.ravel()[where])[0], -2, 2)
    return np.asarray(difference - (causes @ amounts).reshape(picture.shape))


def _is_a_watermark(differs: np.ndarray, left: np.ndarray) -> bool:
    """One picture has a line, or a logo in a corner, that the other lacks. Other words differ both ways."""
    rows, columns = np.nonzero(differs)
    high, wide, side = int(np.ptp(rows)), int(np.ptp(columns)), len(differs)
    is_a_line = high <= side // 12 and wide >= 2 * high
    is_in_a_corner = all(each.max() < side // 6 or each.min() >= side - side // 6 for each in (rows, columns))
    return bool((is_a_line or is_in_a_corner) and abs(np.sign(left[differs]).mean()) > 0.9)


def _details_agree(first: np.ndarray, second: np.ndarray, most_gain: float, is_strict: bool) -> bool:
    """For pictures that are mostly background. Nothing may differ but the brightness, and one added line of text."""
    darker, brighter = sorted((first[2:-2, 2:-2], second[2:-2, 2:-2]), key=np.sum)
    is_telling = (darker > 16) & (brighter < 245)
    gain = np.median(brighter[is_telling] / darker[is_telling]) if is_telling.any() else 1
    if gain > _LEAST_GAIN:  # A colour gains less where one of its channels is full.
        darker = np.clip(brighter, darker, darker * most_gain)
    down, across = np.gradient(middle := (darker + brighter) / 2)
    edges, bend = np.hypot(down, across), np.gradient(down, axis=0) + np.gradient(across, axis=1)
    left = _unexplained(brighter - darker, middle)
    differs = np.abs(left) > 14 + 0.4 * (edges + np.abs(bend))
    return int(differs.sum()) <= 2 or (not is_strict and _is_added_line(differs, left, edges))


def _is_added_line(differs: np.ndarray, left: np.ndarray, edges: np.ndarray) -> bool:
    rows, columns = np.nonzero(differs)
    high, wide = int(np.ptp(rows)), int(np.ptp(columns))
    is_a_line = high <= FINE // 10 and wide >= max(FINE // 8, 3 * high)
    is_one_sided = abs(np.sign(left[differs]).mean()) > 0.95
    elsewhere = np.delete(edges, np.s_[max(0, rows.min() - 2) : rows.max() + 3], axis=0)
    return bool(is_a_line and is_one_sided and np.count_nonzero(elsewhere > 0.5) >= 2 * len(rows))
