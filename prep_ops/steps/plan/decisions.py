"""What a plan freezes of people's decisions."""

import dataclasses
from pathlib import Path

from prep_ops.corpus.decisions import standing_decisions
from prep_ops.corpus.manifest import Traits
from prep_ops.curation.decisions import decided_pictures
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Relation
from prep_ops.formats.tables import DECIDED_PICTURES, conform, write_stream
from prep_ops.store.documents import Blob
from prep_ops.store.repository import Repository, as_blob


class Decided:
    """What the named decisions mean for the whole build."""

    def __init__(self, corpus: Repository, names: list[str]) -> None:
        self.has_keeps, self._has_captions, self._labels = False, False, set[str]()
        self.no_copies: list[dict[str, str]] = []  # As lines of `ITEM_PAIRS`.
        for line in (line for each in standing_decisions(corpus, names) for line in each.lines):
            self.has_keeps |= line.verdict == "keep"
            self._has_captions |= bool(line.caption)
            self._labels.update(filter(None, [line.label]))
            if line.sha256 and line.no_copy_of:
                self.no_copies.append({"one": line.sha256, "other": line.no_copy_of})

    def applied_to(self, traits: Traits) -> Traits:
        """A class that a person has chosen stays when the source no longer has it."""
        gone = sorted(self._labels - set(traits.classes)) if traits.classes else []
        return traits.but(classes=traits.classes + gone, has_text=traits.has_text or self._has_captions)


def with_decided_pictures(judging: Judging, current: Relation, tables: dict[Blob, Path]) -> Judging:
    """It adds their table to `tables`."""
    db, build = judging.db, judging.build
    pictures = decided_pictures(judging, current)
    batches = db.batches(f"SELECT DISTINCT picture::BLOB AS picture, ref, sha256 FROM ({pictures}) ORDER BY ALL")
    lines = (conform(each, DECIDED_PICTURES) for each in batches)
    path = write_stream(db.scratch / "decided.parquet", lines, DECIDED_PICTURES)
    tables[blob := as_blob("tables", path)] = path
    return dataclasses.replace(judging, build=build.but(curation=build.curation.but(decided_pictures=blob)))
