"""The public view of a release."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from prep_ops.corpus.history import resolve
from prep_ops.errors import InputError
from prep_ops.reading.contents import Contents
from prep_ops.reading.withdrawn import as_of_today

if TYPE_CHECKING:
    import datasets
    import pandas
    import pyarrow

    from prep_ops.reading.queries import Queries

_INDEX_COLUMNS = ["id", "ref", "crop", "fate", "detail", "split", "sha256", "width", "height", "text", "label", "meta"]
_INDEX_COLUMNS += ["rule", "copy_of"]


class Release:
    """One immutable build of a corpus. Get it from `open_release`; later builds do not change it.

    Pictures that have been taken down since it was published are left out. `len` gives the number of its kept rows.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def __repr__(self) -> str:
        return f"<Release {self._contents.ref}: {self._contents.manifest.rows.kept:,} rows>"

    def _repr_html_(self) -> str:
        from prep_ops.reading.notebook import as_html

        return as_html(self._contents)

    def __len__(self) -> int:
        return self._contents.manifest.rows.kept

    @property
    def name(self) -> str:
        return self._contents.corpus.name

    @property
    def id(self) -> str:
        return self._contents.manifest.id

    @property
    def date(self) -> str:
        """The as-of date, as YYYY-MM-DD."""
        return self._contents.manifest.date

    @property
    def content_digest(self) -> str:
        return self._contents.manifest.content_digest

    @property
    def rows(self) -> dict[str, Any]:
        """The counts `source` and `kept`, and `dropped` by reason."""
        return self._contents.manifest.rows.model_dump()

    @property
    def splits(self) -> dict[str, int]:
        """The number of rows in each split."""
        return {name: counts.rows for name, counts in self._contents.manifest.splits.items()}

    @property
    def sizes(self) -> list[int | str]:
        """The sizes of its resized pictures."""
        return self._contents.sizes

    @property
    def classes(self) -> list[str]:
        """Class names, by label. Empty where the source names none."""
        return list(self._contents.manifest.traits.classes)

    @property
    def attributes(self) -> list[str]:
        return list(self._contents.manifest.traits.attributes)

    @property
    def signals(self) -> list[str]:
        """The names of its signals."""
        return list(self._contents.manifest.named_signals)

    @cached_property
    def _queries(self) -> "Queries":
        from prep_ops.reading.queries import Queries

        return Queries(self._contents)

    def sql(self, query: str) -> "pyarrow.Table":
        """The answer to a DuckDB query over the tables `rows` and `dropped`, which it reads from disk as it goes.

        [From Python](from-python.md#looking-at-the-rows) lists their columns.
        """
        return self._queries.answer(query)

    def to_arrow(self) -> "pyarrow.Table":
        """The kept rows in source order, with the list's own columns and the signals, and without the pictures."""
        return self._queries.answer('SELECT * EXCLUDE (meta) FROM rows ORDER BY "row"', self._queries.embeddings)

    def to_pandas(self) -> "pandas.DataFrame":
        """The same as a data frame."""
        import pandas
        import pyarrow

        # With nulls, pandas would make floats of whole numbers, and so round long ids.
        table = self.to_arrow()
        has_nulls = any(each.null_count for each in table.columns if each.type == pyarrow.int64())
        frame: pandas.DataFrame = table.to_pandas(
            types_mapper={pyarrow.int64(): pandas.Int64Dtype()}.get if has_nulls else None
        )
        return frame

    def index(self) -> Iterator["pyarrow.RecordBatch"]:
        """Every source row, kept or dropped, as Arrow batches in source order. Each signal but an array has a column.

        `text` is the source's caption. With `captions.mix`, `captions` lists those of the mix, the heaviest first.
        """
        contents, manifest = self._contents, self._contents.manifest
        columns = _INDEX_COLUMNS + ["captions"] * bool(manifest.curation.captions)
        names = [name for name, shape in manifest.signals.items() if shape != "array"]
        with contents.loss_explained():
            for batch in contents.index_batches(columns + ["signals"] * bool(names)):
                lines = batch.select(columns)
                for name in names:
                    lines = lines.append_column(name, contents.signal_column(batch["signals"], name))
                yield lines

    def lmdb_paths(self, split: str = "train") -> list[str]:
        """The folders of a split's LMDBs, if the spec asks for `lmdb`. From S3, they are fetched into the cache.

        Each has `length` kept pictures, under the keys `<size>-<index:05>`. Open it with `readonly=True, lock=False`.
        """
        contents = self._contents
        contents.require_split(split)
        advice = "`prep-ops export --format lmdb` writes one from any release"
        if not contents.manifest.outputs.lmdb_sizes:
            raise InputError(f"{contents.ref} was built without `lmdb`; {advice}")
        if any(each.split == split for each in contents.withdrawn):
            raise InputError(
                f"the LMDBs of {contents.ref} hold pictures that were taken down since; "
                f"the latest's do not, and {advice}"
            )
        with contents.loss_explained():
            return list(map(str, contents.output_folders("lmdb", split)))

    def to_datasets(self, streaming: bool = False) -> "datasets.DatasetDict | datasets.IterableDatasetDict":
        """The shards, hashed and then memory-mapped. Rows come part by part, in the order of their first build.

        A release without `shards` first writes some into the cache of `datasets`, with its rows in source order.

        :param streaming: Read each row from the store when it is needed, in source order, and write no shard.
        """
        from prep_ops.reading.hugging_face import dataset_dict, streamed

        return streamed(self._contents) if streaming else dataset_dict(self._contents)


def open_release(ref: str, store: str | os.PathLike[str] | None = None) -> Release:
    """Open `name`, `name@<release id>` or `name@<date>` in a store (else `$PREP_OPS_STORE`)."""
    return Release(as_of_today(Contents(*resolve(ref, store))))
