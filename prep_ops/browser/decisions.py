"""People's decisions on the pages: what is pending on a card, the list of them all, and making and undoing one."""

from collections import defaultdict
from typing import Annotated, NamedTuple

from pydantic import Field

from prep_ops.browser.corpus_cache import CorpusCache
from prep_ops.browser.gallery import page_count
from prep_ops.corpus.decisions import DecisionLine
from prep_ops.errors import InputError
from prep_ops.lookup.index import Line
from prep_ops.review.deciding import Choice, decide, lines_for, no_copies, normalised
from prep_ops.review.history import Entry, History

_ON_A_PAGE = 20
_MOST_PENDING_LINES = 20_000  # Cards show only the newest so many as pending.


class Posted(Choice):
    """What a page sends: a choice for some rows, or that they are not copies, or a decision to undo."""

    positions: Annotated[list[Annotated[int, Field(ge=0, lt=2**62)]], Field(max_length=1_000)] = []
    not_copies: bool = False
    undo: str | None = None


def carry_out(cache: CorpusCache, build: str, posted: Posted, author: str) -> None:
    if posted.undo:
        History(cache.corpus, None).undo([posted.undo], author)
        return
    with cache.index(cache.build(build)) as index:
        if not posted.positions or len(rows := index.at(posted.positions)) < len(posted.positions):
            raise InputError("select some of this build's pictures first")
        choice = normalised(Choice.model_validate(dict(posted)), index.manifest.traits)
        decide(cache.corpus, author, list(no_copies(index, rows) if posted.not_copies else lines_for(rows, choice)))


class Pending:
    """The decisions that a build has yet to take in, or to take back."""

    def __init__(self, history: History) -> None:
        self.count, self._lines = len(history.pending), defaultdict[object, list[tuple[DecisionLine, bool]]](list)
        for entry in history.entries(history.pending):
            for line in entry.decision.lines:
                self._lines[line.sha256 or line.ref, line.crop].append((line, bool(entry.undone)))
            if len(self._lines) > _MOST_PENDING_LINES:
                break

    def of(self, row: Line) -> list[tuple[DecisionLine, bool]]:
        """Each line on its picture, with whether it was undone."""
        names = (row["sha256"], row["ref"]) if row["fate"] != "taken_down" else ()
        return [each for name in names for each in self._lines.get((name, row["crop"]), ())]


class Decisions(NamedTuple):
    entries: list[Entry]
    number: int
    pages: int
    total: int


def decisions_page(history: History, page: int) -> Decisions:
    number = min(page, pages := page_count(len(history.ids), _ON_A_PAGE))
    ids = history.ids[(number - 1) * _ON_A_PAGE : number * _ON_A_PAGE]
    return Decisions(list(history.entries(ids)), number, pages, len(history.ids))
