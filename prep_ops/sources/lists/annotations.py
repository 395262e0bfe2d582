"""Annotation files whose layout is known: COCO's, and Karpathy's splits."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from prep_ops.sources.lists.columns import ListLine
from prep_ops.sources.splits import SPLIT_ALIASES

_KARPATHY_SPLITS = SPLIT_ALIASES | {"restval": "train"}


def with_what_karpathy_says(line: ListLine) -> ListLine:
    values = line.values
    if not values or "sentences" not in values or "filename" not in values:
        return line
    return line._replace(folder=str(values.get("filepath") or ""), split=_KARPATHY_SPLITS.get(str(values.get("split"))))


def coco_lines(images: Iterable[Any], annotations: Iterable[Any]) -> Iterator[ListLine]:
    """A line for each caption, and then one for each picture that has none."""
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE images (id, record, has_caption)")
        records = ((_id(image, "id"), json.dumps(image)) for image in images)
        database.executemany("INSERT INTO images VALUES (?, ?, 0)", records)
        database.execute("CREATE INDEX by_id ON images (id)")
        number = 0
        for number, note in enumerate(annotations, 1):
            if not isinstance(note, dict):
                yield ListLine(number, None, "not a JSON object")
            elif not {"bbox", "segmentation", "segments_info", "category_id"} & note.keys() or "caption" in note:
                key = (_id(note, "image_id"),)
                database.execute("UPDATE images SET has_caption = 1 WHERE id = ?", key)
                found = database.execute("SELECT record FROM images WHERE id = ?", key).fetchall()
                if len(found) != 1:
                    yield ListLine(number, None, f"{len(found)} images have the id {note.get('image_id')!r}")
                else:
                    own = {"annotation_id" if name == "id" else name: value for name, value in note.items()}
                    yield ListLine(number, json.loads(found[0][0]) | own)
        rest = database.execute("SELECT record FROM images WHERE NOT has_caption ORDER BY rowid")
        for later, (record,) in enumerate(rest, number + 1):
            image = json.loads(record)
            yield ListLine(later, image) if isinstance(image, dict) else ListLine(later, None, "not a JSON object")


def _id(record: Any, name: str) -> str | None:
    """As text, since one file may have both 7 and "7"."""
    return str(record[name]) if isinstance(record, dict) and name in record else None
