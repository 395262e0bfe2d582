"""The sections of a spec that add columns, choose captions, and drop copies."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from prep_ops.errors import InputError
from prep_ops.spec.base import Count, Delimiter, Encoding, ListFormat, Location, Pattern, Section, SplitName, Sql
from prep_ops.spec.names import mentioned


class Join(Section):
    path: Pattern
    """The side table: a file or glob, on disk, in a bucket or on the web. `{date}` becomes the as-of date."""
    key: Annotated[str, Field(min_length=1)]
    """Its column that says which row a line belongs to."""
    row_key: str | None = None
    """The rows' column to match, when that has another name. Every row has `ref`, `row_id` and `sha256`."""
    format: ListFormat | None = None
    """Found from the file when left out."""
    encoding: Encoding | None = None
    """Needed for text that is not UTF-8 and has no byte-order mark."""
    delimiter: Delimiter | None = None
    """Found among tab, comma, semicolon and bar when left out."""
    columns: list[str] | None = None
    """Column names, for a file that has no header."""


class Captions(Section):
    model_config = ConfigDict(serialize_by_alias=True)

    source: Sql | None = Field(None, alias="from")
    """A column, a signal, or a SQL expression over those, that gives the caption."""
    mix: dict[Sql, Annotated[float, Field(gt=0)]] = {}
    """Several captions, each named as in `from` and with its weight. `text` is the source's. Loaders draw one."""
    clean: bool = False
    """In the source's captions: strip HTML, mend entities and wrongly decoded characters, and collapse space."""

    def with_signals(self, names: Iterable[str]) -> "Captions":
        """A `from` that names one of them can be settled only after the download, as a mix of one."""
        if not (self.source and (named := mentioned(names, [self.source]))):
            return self
        if self.mix:
            raise InputError(f"captions: with `mix`, `from` gives the source's text, so name {named[0]} in `mix`")
        return self.model_copy(update={"source": None, "mix": {self.source: 1.0}})


class NearDedupe(Section):
    kind: Literal["near"] = "near"
    """The same as `dedupe: near`."""
    not_duplicates: Location | None = None
    """A text file of pairs that both stay: two references, row ids or SHA-256s on each line."""
    embedding: str | Literal[False] | None = None
    """The signal that finds cropped and turned copies, or `false`. Else the first of kind `embedding`."""


class Like(Section):
    like: Annotated[str, Field(min_length=1)]
    """A folder of pictures, or another corpus's release as `name`, `name@<release id>` or `name@<date>`."""
    split: SplitName | None = None
    """One split of that release; all of them when left out."""
    store: Location | None = None
    """The store of that release, when it is not this corpus's."""


class Sample(Section):
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of the pictures to keep. As the source grows, none that was kept is lost, unless it is balanced."""
    count: Count | None = None
    """The number of rows to keep. As the source grows, new rows take their fair share of the places."""
    seed: int = 0
    """Another seed gives another sample."""
    cap: dict[Sql, Count] = {}
    """The most rows to keep for each value of a column, a signal or an expression, as in `{host: 1000}`."""
    balance: Sql | None = None
    """A column, a signal or an expression. Rows are taken equally from each of its values, as far as those allow."""
    weights: dict[str, Annotated[float, Field(gt=0)]] = {}
    """For a union: each parent's weight. Its rows are taken in those proportions."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.share and self.count:
            raise ValueError("give either `share` or `count`")
        if self.balance and self.weights:
            raise ValueError("give either `balance` or `weights`")
        if not (self.share or self.count or self.cap or self.balance or self.weights):
            raise ValueError("give `share`, `count`, `cap`, `balance` or `weights`")
        return self

    @property
    def groupings(self) -> list[str]:
        return list(dict.fromkeys([*self.cap, *filter(None, [self.balance])]))
