"""A release as the SQL tables `rows` and `dropped`."""

import duckdb
import pyarrow as pa

from prep_ops.corpus.barred import blanked
from prep_ops.corpus.shapes import arrow_type, plain_shapes
from prep_ops.errors import InputError
from prep_ops.formats.sql import Database, Relation, among, class_name_sql, database, literal, quoted
from prep_ops.formats.tables import INDEX
from prep_ops.reading.contents import Contents
from prep_ops.reading.own_columns import own_columns
from prep_ops.spec.names import mentioned

_OF_A_DROPPED_ROW = ("fate", "rule", "detail", "copy_of")


def attach_index(db: Database, contents: Contents) -> Relation:
    """As it may be read today."""
    rows = db.attach_stored(contents.corpus, contents.manifest.index_files, INDEX)
    return blanked(db, rows, among("position", (each.position for each in contents.withdrawn)))


class Queries:
    def __init__(self, contents: Contents) -> None:
        self._contents, manifest = contents, contents.manifest
        traits = manifest.traits
        self._own: dict[str, str] | None = None
        self.embeddings = [name for name, shape in manifest.named_signals.items() if shape == "vector"]
        self._columns = {"row": "position + 1"} | {name: name for name in ("id", "ref", "crop", "split", "text")}
        self._columns |= {"captions": "captions"} if manifest.curation.captions else {}
        self._columns |= {"label": "label"} if traits.has_labels else {}
        self._columns |= {"class": class_name_sql(traits.classes)} if traits.has_labels and traits.classes else {}
        self._columns |= {name: name for name in ("width", "height", "sha256")}
        for name in plain_shapes(manifest.named_signals):
            self._columns["signals." * (name.lower() in self._columns) + name] = f"signals[{literal(name)}]"

    def answer(self, query: str, embeddings: list[str] | None = None) -> pa.Table:
        """An embedding is read only if the query names it."""
        contents = self._contents
        with contents.loss_explained(), database() as db:
            db.run("SET preserve_insertion_order = true")
            index = attach_index(db, contents)
            if self._own is None:  # It takes a pass over the index.
                taken = [*self._columns, *self.embeddings, *_OF_A_DROPPED_ROW, "meta"]
                self._own = own_columns(db, index, contents.manifest, taken)
            columns = self._columns | self._own | {"meta": "meta"}
            for name in mentioned(self.embeddings, [query]) if embeddings is None else embeddings:
                index, columns[name] = self._with_embedding(db, index, name), quoted(f"vector {name}")
            cells = ", ".join(f"{sql} AS {quoted(name)}" for name, sql in columns.items())
            db.run(f"CREATE VIEW rows AS SELECT {cells} FROM {index} WHERE fate = 'kept'")
            verdict = ", ".join(_OF_A_DROPPED_ROW)
            db.run(f"CREATE VIEW dropped AS SELECT {verdict}, {cells} FROM {index} WHERE fate != 'kept'")
            try:
                return db.arrow(query)
            except (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError) as error:
                raise InputError(f"the query over `rows` and `dropped` failed: {error}") from None

    def _with_embedding(self, db: Database, index: Relation, name: str) -> Relation:
        contents, column = self._contents, f"vector {name}"
        schema = pa.schema({"position": pa.int64(), column: arrow_type("vector")})
        batches = contents.index_batches(["position", "signals"])
        vectors = (
            pa.table([each["position"], contents.signal_column(each["signals"], name)], schema=schema)
            for each in batches
        )
        found = f"SELECT position, {quoted(column)} FROM {db.attach_stream(vectors, schema)}"
        return db.view(f"FROM {index} JOIN ({found}) USING (position)")
