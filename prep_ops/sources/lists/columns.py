"""Finding a list's columns by the names that people give them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from prep_ops.errors import InputError, suggestion


def canonical(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip('"').strip().casefold())


class Column(NamedTuple):
    setting: str  # The spec key that names it.
    given: str | None
    usual: tuple[str, ...] = ()
    is_required: bool = False

    def among(self, names: Iterable[str]) -> str | None:
        names = list(names)
        if self.given in names:
            return self.given
        spelled = {canonical(name): name for name in reversed(names)}
        wanted = (canonical(self.given),) if self.given else self.usual
        return next((spelled[name] for name in wanted if name in spelled), None)

    def require(self, names: Iterable[str], location: str) -> None:
        names = list(names)
        if (self.given or self.is_required) and self.among(names) is None:
            wanted = repr(self.given) if self.given else f"with a usual name ({', '.join(self.usual[:3])})"
            hint = suggestion(self.given or self.usual[0], names) or f"; set `source.{self.setting}`"
            has = ", ".join(repr(name[:40]) for name in names[:20])
            raise InputError(f"{location}: no column {wanted} for `{self.setting}`; it has {has}{hint}")


def url_column(given: str | None) -> Column:
    usual = "url image_url img_url imageurl photo_url image_link link urls uri src image"
    return Column("url_column", given, tuple(usual.split()), is_required=True)


def file_column(given: str | None) -> Column:
    usual = "image_name file_name filename image_path file_path filepath image file path img"
    return Column("image_column", given, tuple(usual.split()), is_required=True)


def text_column(given: str | None) -> Column:
    usual = ("caption", "text", "captions", "texts", "txt", "prompt", "alt_text", "alt", "description", "title")
    return Column("text_column", given, usual)


class ListLine(NamedTuple):
    """One record of a list, or what is wrong with it."""

    number: int
    values: dict[str, Any] | None
    fault: str = ""


UNREADABLE = "the line is longer than 4 MiB, or holds bytes that are not text in the file's encoding"
