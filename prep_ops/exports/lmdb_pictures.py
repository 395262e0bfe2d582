"""A multi-resolution LMDB of a release's pictures: an export, or one of its own outputs."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from prep_ops.corpus.shapes import as_json
from prep_ops.formats.lmdb_file import DATA_FILE, LmdbWriter
from prep_ops.reading.contents import Contents, IndexLine


def write_pictures(
    contents: Contents,
    lines: Iterable[IndexLine],
    sizes: Sequence[int | str],
    target: Path,
    signals: Collection[str] = (),
    captions_of: Callable[[IndexLine], list[str]] | None = None,
) -> int:
    """It copies the stored bytes. Gives the LMDB's length."""
    target.mkdir()
    length = 0
    with LmdbWriter(target / DATA_FILE) as writer:
        for line, images, values in contents.with_bytes(lines, sizes, signals):
            writer.put_picture(length, sizes, images)
            if captions_of:
                writer.put(f"caption-{length:05}".encode(), json.dumps(captions_of(line), ensure_ascii=False).encode())
            if values:
                writer.put(f"signals-{length:05}".encode(), json.dumps(as_json(values), ensure_ascii=False).encode())
            length += 1
        writer.put_length(length)
    return length
