"""Reading a part's resized pictures by their offsets, each against its checksum."""

import zlib
from pathlib import Path

import numpy as np

from prep_ops.formats.derived import derived_file
from prep_ops.formats.lmdb_offsets import offsets_table
from prep_ops.formats.tables import read_table
from prep_ops.releases.model import Part
from prep_ops.store.repository import Repository

_PLACE = np.dtype([("offset", "<u8"), ("length", "<u4"), ("crc32", "<u4")])


class ResizedPictures:
    """One size of one part. Its places are an array by slot, which the machine's processes share."""

    def __init__(self, corpus: Repository, part: Part, size: int | str) -> None:
        self.file = part.files["lmdb"]
        self._corpus = corpus
        self._part = part
        self._size = str(size)
        self._places = np.frombuffer(derived_file(corpus.cache, self.file.sha256, self._size, self._write), _PLACE)

    def span(self, slot: int) -> tuple[int, int]:
        offset, length, _ = self._places[slot].item()
        return offset, length

    def is_sound(self, slot: int, data: bytes) -> bool:
        return bool(data) and zlib.crc32(data) == self._places[slot].item()[2]

    def _write(self, target: Path) -> None:
        stored = self._part.files.get("offsets")  # Format 1 has none, so its whole LMDB is checked and walked.
        blob, source = stored or self.file, target.with_name("source")
        if self._corpus.is_remote:
            self._corpus.download(blob, source)
        else:
            source = self._corpus.checked(blob)
        table = read_table(source) if stored else offsets_table(source)
        ours = np.array(table["size"].to_pylist()) == self._size
        slots = np.array(table["slot"].to_pylist(), int)[ours]
        places = np.zeros(slots.max(initial=0) + 1, _PLACE)
        for name in ("offset", "length", "crc32"):
            places[name][slots] = np.array(table[name].to_pylist())[ours]
        places.tofile(target)
