"""How a build describes its derived columns."""

from typing import Any, Literal, Self

from prep_ops.corpus.shapes import Shape
from prep_ops.spec.levels import Level, Stage
from prep_ops.store.documents import Data

# No signal can have one of these names.
IMAGE_COLUMN, VIEWS_COLUMN, DIGESTS_COLUMN = "image", "copy views", "other hashes"
INHERITED = "inherited"  # Of a signal that only parents measure. Where they have no value, it is null.


class Operand(Data):
    """A name in a user's expression or a function's parameters, and how to read what it stands for."""

    path: list[str]  # As it was written: one name, or `meta` and a name.
    origin: Literal["row", "meta", "picture", "signal", "caption"]
    key: str
    type: Shape = None  # How a value in `meta` is to be read.


class Column(Data):
    name: str
    kind: str = "signal"  # Or `edit`, or one of `columns/kinds.py`.
    identity: str  # A hash of the function and its settings. The name is no part of that.
    also: list[str] = []  # The identities under which parents have the same column.
    shape: Shape = None
    # Its inputs, by whose content its values are stored.
    reads_picture: bool = True
    size: int | str | None = None  # With one, the picture is that which training gets.
    reads_text: bool = False
    inputs: list[Operand] = []
    # Its level; see `spec/levels.py`.
    runs_on: str  # The level's name, `convert` or `INHERITED`.
    stage: Stage = Stage.RULES
    number: int = 0

    @property
    def identities(self) -> list[str]:
        return [self.identity, *self.also]

    @property
    def level(self) -> tuple[Stage, int]:
        return self.stage, self.number

    @property
    def follows_edits(self) -> bool:
        return self.kind == "size" or self.size is not None

    def at(self, level: Level) -> Self:
        return self.but(runs_on=level.name or self.runs_on, stage=level.stage, number=level.number)


class Signal(Column):
    definition: str = ""  # Its identity, less how the pictures are stored.
    model_is_folder: bool = False
    function: str = ""  # The `kind` that the spec gives it.
    # Of an embedding, so that a phrase or an example can be embedded in the same way.
    model_settings: dict[str, Any] | None = None
    fitted_for: str = ""  # Of clusters: the `facts` of their centres' record.
    follows_captions: bool = False  # Whether it is stored for each caption that training can get.


def size_column(size: int | str) -> str:
    return f"size {size}"


def of_caption(name: str, number: int) -> str:
    """The column that has a signal's values for one of `Curation.captions`. Users see only the first one's name."""
    return f"{name} of caption {number + 1}" if number else name


def key_in_the_spec(signal: Signal) -> str:
    return "edits" if signal.kind == "edit" else f"signals.{signal.name.partition(' ')[0]}"


def failure_reason(column: Column) -> str:
    return "signal_failed" if column.kind == "signal" else "edit_failed"
