"""An export's licences, and the credit that its pictures are owed."""

import re
from pathlib import Path
from typing import Any

from prep_ops.corpus.operands import meta_text
from prep_ops.exports.job import ExportJob
from prep_ops.formats.row_files import write_rows
from prep_ops.sources.lists.columns import Column

ATTRIBUTION = "attribution.csv"
_COLUMNS = {
    "author": "author author_name creator photographer artist attribution credit owner username usernickname",
    "license": "license licence license_name licence_name licensename license_url licence_url licenseurl rights",
}
# The Hub refuses a card with a name that it does not know.
_ON_THE_HUB = re.compile(
    r"apache-2\.0|mit|cc0-1\.0|cc-by-(2\.0|2\.5|3\.0|4\.0|sa-[34]\.0|nc-[234]\.0|nd-4\.0|nc-nd-[34]\.0|nc-sa-[234]\.0)"
    r"|bsd-[23]-clause|gpl-[23]\.0|odbl|odc-by|pddl|cdla-(sharing-1|permissive-[12])\.0|unlicense|openrail"
)


class Licences:
    """`counts` has the number of rows with each licence, if the list has a column for it."""

    def __init__(self, job: ExportJob) -> None:
        self._job, manifest = job, job.contents.manifest
        self.stated = manifest.outputs.license or manifest.traits.license
        keys = job.db.column(f"SELECT DISTINCT unnest(json_keys(meta)) FROM {job.kept} ORDER BY 1")
        self._cells = {}
        for name, usual in _COLUMNS.items():  # The parents of a union may each spell it in their own way.
            if found := [key for each in usual.split() for key in keys if Column(name, None, (each,)).among([key])]:
                self._cells[name] = f"coalesce({', '.join(f'trim({meta_text(key)})' for key in found)})"
        self.counts: dict[str | None, int] = {}
        if cell := self._cells.get("license"):
            self.counts = dict(job.db.rows(f"SELECT {cell}, count(*) FROM {job.kept} GROUP BY 1 ORDER BY 2 DESC, 1"))
        self.has_credits = bool(self._cells)

    @property
    def names(self) -> set[str]:
        """All that apply to some row, as the Hub would spell them."""
        given = {
            each or self.stated or "unknown" for each in (self.stated or next(iter(self.counts), None), *self.counts)
        }
        return {re.sub(r"[\s_-]+", "-", each.strip().lower()) for each in given}

    def header(self) -> dict[str, Any]:
        (name, *others) = self.names
        if not others and (name == "unknown" or _ON_THE_HUB.fullmatch(name)):
            return {"license": name}
        return {"license": "other", "license_name": "several" if others else "see-the-card"}

    def write_attribution(self, target: Path) -> None:
        """A line for each picture, with the id of its first row."""
        cells = "".join(f", {sql} AS {name}" for name, sql in self._cells.items())
        query = f"""SELECT DISTINCT ON (ref, sha256, {", ".join(self._cells.values())}) id, split, ref, sha256{cells}
                    FROM {self._job.kept} ORDER BY position"""
        with (target / ATTRIBUTION).open("wb") as file:
            file.write(b"\xef\xbb\xbf")  # Without it, Excel misreads UTF-8.
            write_rows(file, "csv", self._job.db.schema(query), self._job.db.batches(query))
