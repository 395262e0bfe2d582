"""Progress of long loops, as periodic log lines unless a better display is in use; and other words for people."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10.0
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]


def progress_line(label: str, done: int, total: int | None, seconds: float) -> str:
    rate = done / max(seconds, 1e-6)
    if total is None:
        return f"{label}: {done:,} done, {human_rate(rate)}"
    left = timedelta(seconds=round(max(total - done, 0) / rate)) if rate else "unknown time"
    return f"{label}: {done:,}/{total:,} done, {human_rate(rate)}, {left} left"


@contextmanager
def _log_lines(label: str, total: int | None) -> Iterator[Advance]:
    started = reported = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, reported
        done += count
        if (now := time.monotonic()) - reported >= SECONDS_BETWEEN_LINES:
            reported = now
            log.info("%s", progress_line(label, done, total, now - started))

    yield advance
    if done:
        log.info("%s", progress_line(label, done, total, time.monotonic() - started))


_display: Display = _log_lines


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    global _display
    before, _display = _display, display
    try:
        yield
    finally:
        _display = before


def unseen() -> AbstractContextManager[None]:
    """For the loops within a loop that shows its own progress."""
    return displayed_by(lambda *_: nullcontext(lambda _: None))


def as_text(line: str) -> str:
    """Captions and URLs are strangers' text, and must not steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)


def progress(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    return _display(label, total)


def human_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def human_rate(per_second: float) -> str:
    for unit, length in (("s", 1), ("min", 60), ("h", 3_600)):
        if (rate := per_second * length) >= 1 or unit == "h":
            break
    return f"{rate:,.0f}/{unit}" if rate >= 10 else f"{rate:.1f}/{unit}"


def human_duration(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if seconds >= 1.5 * length:
            return counted(round(seconds / length), unit)
    return counted(max(1, round(seconds)), "second")


def human_age(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if number := int(max(seconds, 0) // length):
            return f"{counted(number, unit)} ago"
    return "just now"
