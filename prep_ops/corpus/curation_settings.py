"""What a plan settles about curation, so that later steps and upkeep need neither the spec nor its code."""

from prep_ops.corpus.columns import Operand, Signal
from prep_ops.store.documents import Blob, Data


class Condition(Data):
    name: str
    sql: str
    operands: list[Operand]

    def uses(self, *origins: str) -> bool:
        return any(operand.origin in origins for operand in self.operands)


class Caption(Condition):
    """One of the captions that loaders draw from."""

    weight: float


class Benchmark(Data):
    """Pictures whose copies are excluded."""

    name: str
    files: dict[str, Blob]


class Curation(Data):
    conditions: list[Condition] = []
    signals: list[Signal] = []
    edit: Signal | None = None  # All of `edits`, as one column.
    captions: list[Caption] = []  # The heaviest first. Empty: training gets the source's text.
    benchmarks: list[Benchmark] = []
    drops_near_copies: bool = False
    is_benchmark: bool = False  # Such as MNIST, whose rows and splits stay as they were published.
    separates_splits: bool = False  # Whether it may have several splits, between which copies are kept apart.
    split_by: Condition | None = None
    groupings: list[Condition] = []  # Of `sample`, each under the name that the spec gives it.
    bars_copies: bool = False  # Whether a takedown has left marks, by which copies are known.
    not_duplicates: Blob | None = None
    decisions: list[str] = []  # The names of all that people had made, and undone, when it was planned.
    decided_pictures: Blob | None = None  # The stored pictures that those are of.
    side_lines: Blob | None = None  # Of the side tables that are joined after the download.
    has_keeps: bool = False
    copy_embedding: str | None = None  # The name of the signal that finds crops.

    @property
    def pairs_copies(self) -> bool:
        return self.drops_near_copies or self.separates_splits

    @property
    def functions(self) -> list[Signal]:
        """The columns that upkeep cannot compute, since they need the spec's code or models."""
        return [*self.signals, *filter(None, [self.edit])]

    @property
    def operands(self) -> list[Operand]:
        """All that users' expressions and functions read of a row."""
        expressions = (*self.conditions, *self.captions, *self.groupings, *filter(None, [self.split_by]))
        return [one for each in expressions for one in each.operands] + [
            one for each in self.functions for one in each.inputs
        ]

    @property
    def copy_signal(self) -> Signal | None:
        return next((signal for signal in self.signals if signal.name == self.copy_embedding), None)

    def files(self) -> list[Blob]:
        return [
            *filter(None, [self.not_duplicates, self.decided_pictures, self.side_lines]),
            *(blob for each in self.benchmarks for blob in each.files.values()),
        ]
