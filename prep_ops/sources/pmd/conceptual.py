"""Conceptual Captions and Conceptual 12M: a URL and a caption on each line, with no header and no quoting."""

from collections.abc import Iterator
from typing import NamedTuple

from prep_ops.errors import DiskFullError, InputError, StoreError
from prep_ops.fetch.inputs import InputFile
from prep_ops.sources.base import Row, Source, bad_row, url_row
from prep_ops.sources.data_files import data_files
from prep_ops.sources.lists.columns import UNREADABLE, ListLine, text_column, url_column
from prep_ops.sources.lists.formats import read_list
from prep_ops.sources.lists.text import detect_encoding, read_lines
from prep_ops.sources.upstream import Published, Upstream
from prep_ops.spec.sources import DatasetSource, PmdSource, Table

_GOOGLE = "https://storage.googleapis.com"
_LICENCE = "Free for any use, with credit to Google; Google does not own the images"


class _List(NamedTuple):
    published: Published
    lines: int
    split: str | None
    on_the_hub: str  # A pattern for the same rows in the publisher's own data set there.
    is_url_first: bool = False


_LISTS = {
    "conceptual_12m": [
        _List(
            Published(
                f"{_GOOGLE}/conceptual_12m/cc12m.tsv",
                "892b549d493c7e75ade10d46c88c9ddabb097790d912b74cfc0ea4ff035ec2c3",
                other_names=("cc12m.tsv.gz",),
            ),
            12_423_374,
            None,
            "*.parquet",
            is_url_first=True,
        )
    ],
    "conceptual_captions": [
        _List(
            Published(
                f"{_GOOGLE}/gcc-data/Train/GCC-training.tsv",
                "eab84e5ebc713a41a6b1f6ae6fa3d6617821a13b03fe24e16004cc4aac189635",
                other_names=("Train_GCC-training.tsv",),
            ),
            3_318_333,
            "train",
            "unlabeled/train-*.parquet",
        ),
        _List(
            Published(
                f"{_GOOGLE}/gcc-data/Validation/GCC-1.1.0-Validation.tsv",
                "528a0c939ec2ad8d1740bd3f459a51e9fe67643050e29f68fabb6da3f8ac985d",
                other_names=("Validation_GCC-1.1.0-Validation.tsv",),
            ),
            15_840,
            "validation",
            "unlabeled/validation-*.parquet",
        ),
    ],
}


def open_subset(settings: PmdSource, upstream: Upstream) -> Source:
    lists = [each for each in _LISTS[settings.subset] if settings.split in (None, each.split or "train")]
    warnings: list[str] = []
    opened = [(each, _open(each, settings.subset, upstream, warnings)) for each in lists]

    def rows() -> Iterator[Row]:
        for each, lines in opened:
            name, number = each.published.name, 0
            for number, line in enumerate(lines, 1):
                if line.fault:
                    yield bad_row(f"{name} line {number}", line.fault, (line.values or {}).get("url", "")[:2000])
                elif line.values:
                    url, caption = line.values["url"], line.values["caption"]
                    yield url_row(url, caption, {"caption": caption}, f"{name} line {number}", each.split)
            upstream.expect(number, each.lines, f"the lines of {name}")

    return Source(rows, license=_LICENCE, warnings=warnings)


def _open(wanted: _List, subset: str, upstream: Upstream, warnings: list[str]) -> Iterator[ListLine]:
    try:
        return _tsv_lines(upstream.get(wanted.published), wanted.is_url_first)
    except (InputError, StoreError) as error:
        if upstream.mirror or isinstance(error, DiskFullError):
            raise
        name = f"google-research-datasets/{subset}"
        try:
            copy = data_files(DatasetSource(kind="dataset", dataset=name, files=wanted.on_the_hub), upstream.inputs)
        except (InputError, StoreError) as second:
            raise type(error)(f"{error}. The publisher's copy on the Hub failed too: {second}") from None
    warnings.append(f"{wanted.published.url} could not be had, so the publisher's copy on the Hub was read: {name}")
    return _parquet_lines(list(copy.files.values()))


def _tsv_lines(file: InputFile, is_url_first: bool) -> Iterator[ListLine]:
    for number, line in read_lines(file, detect_encoding(file)):
        if line is None or not line.strip():
            yield ListLine(number, None, UNREADABLE * (line is None))
            continue
        url, tab, caption = line.partition("\t") if is_url_first else line.rpartition("\t")[::-1]
        yield ListLine(number, {"url": url, "caption": caption}, "" if tab else "no tab")


def _parquet_lines(files: list[InputFile]) -> Iterator[ListLine]:
    url, caption = url_column("image_url"), text_column("caption")
    for line in (line for file in files for line in read_list(file, Table(kind="table"), url, [])):
        yield line._replace(values={"url": url.cell(line.values or {}), "caption": caption.cell(line.values or {})})
