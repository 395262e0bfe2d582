"""Conceptual 12M: a URL, a tab and a caption on each line, with no header and no quoting."""

from collections.abc import Iterator

from prep_ops.sources.base import Row, Source, bad_row, url_row
from prep_ops.sources.lists.columns import UNREADABLE
from prep_ops.sources.lists.text import detect_encoding, read_lines
from prep_ops.sources.upstream import Published, Upstream
from prep_ops.spec.sources import PmdSource

_LIST = Published(
    "https://storage.googleapis.com/conceptual_12m/cc12m.tsv",
    "892b549d493c7e75ade10d46c88c9ddabb097790d912b74cfc0ea4ff035ec2c3",
    other_names=("cc12m.tsv.gz",),
)


def open_subset(settings: PmdSource, upstream: Upstream) -> Source:
    file = upstream.get(_LIST)

    def rows() -> Iterator[Row]:
        number = 0
        for number, line in read_lines(file, detect_encoding(file)):
            place = f"cc12m.tsv line {number}"
            if line is None:
                yield bad_row(place, UNREADABLE)
            elif line.strip():
                url, tab, caption = line.partition("\t")
                yield (
                    url_row(url, caption, {"caption": caption}, place) if tab else bad_row(place, "no tab", url[:2000])
                )
        upstream.expect(number, 12_423_374, "Conceptual 12M lines")

    return Source(rows, license="Free for any use, with credit to Google; Google does not own the images")
