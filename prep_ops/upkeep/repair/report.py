"""What a repair did."""

from dataclasses import dataclass, field

from prep_ops.store.aside import copy_aside
from prep_ops.store.repository import Repository


@dataclass
class RepairReport:
    faults: list[str] = field(default_factory=list)
    saved: list[str] = field(default_factory=list)  # What could not have been made again, and was recovered.
    remade: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)

    def copy_aside(self, corpus: Repository, path: str) -> None:
        if (aside := copy_aside(corpus, path)) and corpus.describe(aside) not in self.set_aside:
            self.set_aside.append(corpus.describe(aside))
