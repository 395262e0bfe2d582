"""Choosing among a list's columns by what their first cells hold, as well as by their names."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from prep_ops.sources.lists.columns import canonical, is_file_name, is_url, url_column

Records = Sequence[Mapping[str, Any]]
_OF_A_PICTURE = re.compile(r"image|img|picture|original")
_OF_SOMETHING_ELSE = re.compile(r"page|landing|licen[cs]e|profile|author|user|avatar|permalink|post|site")
_OF_A_SMALL_COPY = re.compile(r"thumb|small|preview")


def references(cell: Any) -> list[Any]:
    """A cell may list several pictures, and give each as a mapping."""
    if isinstance(cell, list):
        return [each for item in cell for each in references(item)] or [None]
    if isinstance(cell, dict):
        return [next((cell[name] for name in ("url", "src", "path", "file_name") if cell.get(name)), None)]
    return [cell]


def cells(records: Records, name: str) -> list[Any]:
    return [record[name] for record in records if record.get(name) not in (None, "", [])]


def mostly(test: Callable[[Any], Any], values: Sequence[Any]) -> bool:
    return 2 * sum(map(bool, map(test, values))) > len(values)


def _ends_as_a_picture(url: Any) -> bool:
    try:
        return is_url(url) and is_file_name(urlsplit(url.strip()).path)
    except ValueError:
        return False


def best_url_column(records: Records, names: Iterable[str]) -> str | None:
    """That of the pictures themselves, and not of their pages, licences or thumbnails."""
    usual, ranks = url_column(None).usual, {}
    for name in names:
        urls, word = [references(cell)[0] for cell in cells(records, name)], canonical(name)
        if mostly(is_url, urls):
            ends_so = mostly(_ends_as_a_picture, urls)
            is_named_so = bool(_OF_A_PICTURE.search(word)) and not _OF_SOMETHING_ELSE.search(word)
            ranks[name] = (
                bool(_OF_A_SMALL_COPY.search(word) or (_OF_SOMETHING_ELSE.search(word) and word not in usual)),
                not (ends_so or is_named_so),
                usual.index(word) if word in usual else len(usual),
                not ends_so,
            )
    return min(ranks, key=ranks.__getitem__, default=None)
