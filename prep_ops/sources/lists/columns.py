"""Finding a list's columns by the names that people give them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from prep_ops.clouds import ANY_SCHEME
from prep_ops.errors import InputError, suggestion
from prep_ops.imaging.signatures import has_image_extension

_URL = re.compile(rf'[\s"]*({ANY_SCHEME})://', re.IGNORECASE)
_AFTER_A_NAME = re.compile(r"#\d+$")  # As Flickr8k numbers a picture's captions.


def canonical(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip('"').strip().casefold())


class NoColumnError(InputError):
    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.names = list(names)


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
        if self.given and "." in self.given:  # A field inside a column.
            wanted = (*wanted, canonical(self.given.partition(".")[0]))
        return next((spelled[name] for name in wanted if name in spelled), None)

    def cell(self, record: Mapping[str, Any]) -> Any:
        return self.within(name, record[name]) if record and (name := self.among(record)) else None

    def within(self, name: str, cell: Any) -> Any:
        """The cell of the column `name`; or, where `given` goes on after a dot, that field of it."""
        if not self.given or "." not in self.given or canonical(name) == canonical(self.given):
            return cell
        for field in self.given.split(".")[1:]:
            cell = _field(cell, field)
        return cell

    def require(self, names: Iterable[str], location: str) -> None:
        names = list(names)
        if (self.given or self.is_required) and self.among(names) is None:
            wanted = repr(self.given) if self.given else f"with a usual name ({', '.join(self.usual[:3])})"
            hint = f"; set `source.{self.setting}`{suggestion(self.given or self.usual[0], names)}"
            has = ", ".join(repr(name[:40]) for name in names[:20])
            raise NoColumnError(f"{location}: no column {wanted} for `{self.setting}`; it has {has}{hint}", names)


def _field(cell: Any, name: str) -> Any:
    if isinstance(cell, list):
        return [_field(item, name) for item in cell]
    return cell.get(name) if isinstance(cell, dict) else None


def url_column(given: str | None) -> Column:
    usual = "url image_url img_url imageurl photo_url image_link link urls uri src image"
    usual += " photo_image_url image_urls original_url originalurl coco_url images"
    return Column("url_column", given, tuple(usual.split()), is_required=True)


def file_column(given: str | None) -> Column:
    usual = (
        "image_name file_name filename image_path file_path filepath image file path img images image_paths file_names"
    )
    return Column("image_column", given, tuple(usual.split()), is_required=True)


def text_column(given: str | None) -> Column:
    usual = "caption text captions texts txt prompt alt_text alt description title sentences conversations messages"
    usual += " caption_attribution_description"  # WIT's.
    return Column("text_column", given, tuple(usual.split()))


class ListLine(NamedTuple):
    """One record of a list, or what is wrong with it."""

    number: int
    values: dict[str, Any] | None
    fault: str = ""
    is_all_text: bool = False  # Then a list in a cell can only have been printed there.
    # What a known kind of annotation file says of the record's picture.
    folder: str = ""
    split: str | None = None


UNREADABLE = (
    "the line is longer than 4 MiB, or holds bytes that are not text in the file's encoding (`source.encoding`)"
)


def is_url(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_URL.match(cell))


def is_file_name(cell: Any) -> bool:
    return isinstance(cell, str) and has_image_extension(_AFTER_A_NAME.sub("", cell.strip(' "')))
