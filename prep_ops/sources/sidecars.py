"""The caption and the JSON that lie beside a picture, in a folder or in a tar."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from prep_ops.sources.encodings import CaptionDecoder
from prep_ops.sources.lists.columns import Column
from prep_ops.sources.texts import as_texts
from prep_ops.sources.trees import stem
from prep_ops.spec.sources import FolderSource, WebDatasetSource

_USUAL = ("caption", "captions", "text", "txt", "prompt")  # A `title` or `description` may be a camera's.


class Text(NamedTuple):
    name: str
    data: bytes


class Description(NamedTuple):
    captions: list[str | None]
    fields: dict[str, Any]
    label: Any


def caption_stems(picture: str, caption_folder: str | None) -> Iterator[str]:
    """Where a picture's caption file may be, less its extension."""
    if not caption_folder:
        yield from dict.fromkeys((stem(picture), picture))
        return
    *folders, leaf = picture.split("/")
    for at in reversed(range(len(folders) + 1)):
        for rest in (folders[at + 1 :], []):
            yield from caption_stems("/".join([*folders[:at], caption_folder, *rest, leaf]), None)


class Describer:
    def __init__(self, settings: FolderSource | WebDatasetSource) -> None:
        self.decoder = CaptionDecoder(settings.encoding)
        self._text, self._label = (
            Column("text_column", settings.text_column, _USUAL),
            Column("label_column", settings.label_column),
        )
        self._named = [column for column in (self._text, self._label) if column.given]
        self._seen: set[Column] = set()
        self._names: list[str] = []

    def describe(self, caption: Text | None, document: Text | None) -> Description:
        """Raises ValueError for a file that cannot be read."""
        fields = self._fields(document) if document else {}
        self._names = self._names or list(fields)
        self._seen.update(column for column in self._named if column.cell(fields) is not None)
        if caption and not self._text.given:
            captions: list[str | None] = [self.decoder.text(caption.data, caption.name)]
        else:
            captions = self._captions_in(fields)
        return Description(captions, fields, self._label.cell(fields))

    def _fields(self, document: Text) -> dict[str, Any]:
        text = self.decoder.text(document.data, document.name)
        try:
            value = json.loads(text or "{}")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{document.name} is not valid JSON: {error}") from None
        return value if isinstance(value, dict) else {"json": value}

    def _captions_in(self, fields: dict[str, Any]) -> list[str | None]:
        try:
            return as_texts(self._text.cell(fields))
        except ValueError:
            if self._text.given:
                raise
            return [None]  # It stays in the metadata.

    def require_named_fields(self, location: str) -> None:
        for column in set(self._named) - self._seen:
            column.require(self._names, f"{location}, in the JSON beside its pictures")
