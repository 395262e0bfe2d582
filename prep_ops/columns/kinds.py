"""The built-in columns. Each is one output of the decode, so `convert` computes them all together."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from prep_ops.corpus.columns import DIGESTS_COLUMN, IMAGE_COLUMN, VIEWS_COLUMN, Column, size_column
from prep_ops.corpus.manifest import BuildInputs
from prep_ops.corpus.shapes import Shape, arrow_type
from prep_ops.formats.tables import HASH_WORDS
from prep_ops.imaging.settings import (
    COPY_VIEWS,
    OTHER_HASHES,
    STORED_IMAGE,
    DecodeSettings,
    Output,
    Recipe,
    SideLimits,
    size_outputs,
)
from prep_ops.spec.levels import Stage
from prep_ops.store.documents import digest

_DECODE_REVISION = 1  # Raise it when the same file should give other pixels. That computes every column again.


class Kind(NamedTuple):
    outputs: Callable[[BuildInputs], dict[str, Output]]  # The columns that a build needs, by name.
    type: pa.DataType  # Of a value. A column of bytes alone has nulls.
    revision: int = 1  # Raise it when the same settings should give other values.
    is_released: bool = False  # Whether releases hold it. Otherwise only rules read it.


def _image(build: BuildInputs) -> dict[str, Output]:
    return {IMAGE_COLUMN: STORED_IMAGE._replace(settings=build.outputs.decoding)}


def _sizes(build: BuildInputs) -> dict[str, Output]:
    resizing = build.outputs.resizing
    return dict(zip(map(size_column, resizing.sizes), size_outputs(resizing), strict=True)) if resizing else {}


def _views(build: BuildInputs) -> dict[str, Output]:
    curation = build.curation
    return {VIEWS_COLUMN: COPY_VIEWS} if curation.pairs_copies or curation.benchmarks or curation.bars_copies else {}


def _digests(build: BuildInputs) -> dict[str, Output]:
    return {DIGESTS_COLUMN: OTHER_HASHES._replace(settings=build.outputs.decoding)} if build.hash_lengths else {}


_SIDES = dict.fromkeys(("width", "height", "stored_width", "stored_height"), pa.int32())
_VIEW = {"is_whole": pa.bool_(), "look": pa.binary(), "start": pa.int32(), "length": pa.int32()}
_DETAIL = {"columns": pa.int32(), "detail": pa.float32(), "is_sharp": pa.bool_()}

KINDS = {
    "image": Kind(_image, pa.struct({**_SIDES, "sha256": pa.binary()}), is_released=True),
    "size": Kind(_sizes, pa.bool_(), is_released=True),
    "views": Kind(_views, pa.list_(pa.struct(_VIEW | _DETAIL | HASH_WORDS))),
    "digests": Kind(_digests, pa.list_(pa.string())),
}


def new_column(name: str, kind: str, output: Output, decoding: DecodeSettings) -> Column:
    of_the_decode = _DECODE_REVISION, decoding.to_srgb, decoding.max_pixels
    identity = digest(kind, KINDS[kind].revision, output.settings, *of_the_decode)
    return Column(name=name, kind=kind, identity=identity, runs_on="convert", stage=Stage.KEPT)


def views_column(decoding: DecodeSettings) -> Column:
    return new_column(VIEWS_COLUMN, "views", COPY_VIEWS, decoding)


def columns_of(build: BuildInputs) -> list[Column]:
    """As its plan froze them. A takedown can add one."""
    frozen = {column.name: column for column in build.columns}
    return [
        frozen.get(name) or new_column(name, kind, output, build.outputs.decoding)
        for kind in KINDS
        for name, output in KINDS[kind].outputs(build).items()
    ]


def all_columns(build: BuildInputs) -> list[Column]:
    return [*columns_of(build), *build.curation.functions]


def released_columns(build: BuildInputs) -> list[Column]:
    return [column for column in all_columns(build) if column.kind not in KINDS or KINDS[column.kind].is_released]


def side_limits(build: BuildInputs) -> SideLimits:
    """None apply to shrunk pictures, whose sizes could not be made as well later."""
    filters = {} if build.outputs.decoding.shrinks else build.outputs.choices.filters
    return SideLimits(**{name: filters[name] for name in SideLimits._fields if filters.get(name)})


def recipe_for(build: BuildInputs, columns: Iterable[Column]) -> Recipe:
    outputs = tuple(KINDS[each.kind].outputs(build)[each.name] for each in columns)
    # The decode cannot tell which pictures a person has kept.
    return Recipe(build.outputs.decoding, outputs, SideLimits() if build.curation.has_keeps else side_limits(build))


def value_type(kind: str, shape: Shape) -> pa.DataType:
    """A vector is stored as bytes, and its value is a hash by which close ones are found. An array is bytes alone."""
    if kind != "signal":
        return KINDS["image" if kind == "edit" else kind].type
    return pa.struct(HASH_WORDS) if shape == "vector" else pa.bool_() if shape == "array" else arrow_type(shape)


def definitions(build: BuildInputs, names: Iterable[str]) -> list[Any]:
    """All that these columns' values follow from, beside the rows."""
    columns, wanted = {each.name: each for each in all_columns(build)}, set(names)
    ours = [column for name, column in columns.items() if name in wanted]
    sources = {each.key for column in ours for each in column.inputs if each.origin == "signal"} - wanted
    own = [(each.name, each.identities, *(one.model_dump() for one in each.inputs)) for each in ours]
    return own + (definitions(build, sources) if sources else [])


def captions_identity(build: BuildInputs) -> list[Any]:
    return [each.model_dump() for each in build.curation.captions]


def output_digest(build: BuildInputs) -> str:
    """Of what shapes a release's files without changing which rows it has."""
    outputs, columns = build.outputs, definitions(build, (each.name for each in released_columns(build)))
    traits = build.traits.model_dump(exclude={"license"})
    return digest(
        columns, outputs.shard_rows, outputs.lmdb_sizes, traits, outputs.source_label, *captions_identity(build)
    )
