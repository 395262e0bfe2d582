"""The command for people's decisions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prep_ops.cli.arguments import AsJson, Author, Name, StoreUrl, login_name
from prep_ops.cli.output import show
from prep_ops.errors import InputError
from prep_ops.progress import counted

if TYPE_CHECKING:
    from prep_ops.review.history import Entry

_LINES_IN_A_DECISION = 10_000


def review(
    name: Name,
    file: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A table with ref, id or sha256, and any of verdict, caption and label."),
    ] = None,
    undo: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Undo a decision. Give it once for each.")
    ] = None,
    author: Author = None,
    store: StoreUrl = None,
    as_json: AsJson = False,
) -> None:
    """List the decisions that people have made on pictures, add some from a table, or undo one.

    Example: prep-ops review cats --file marks.csv
    """
    from prep_ops.corpus.history import latest, open_corpus
    from prep_ops.review.history import History

    corpus = open_corpus(name, store)
    if file and undo:
        raise InputError("give --file or --undo, and not both")
    if undo:
        History(corpus, None).undo(undo, author or login_name())
    ids, result = _from_a_table(name, store, file, author or login_name()) if file else (undo, {})
    history = History(corpus, latest(corpus))
    entries = history.entries(history.ids if ids is None else ids)
    result = {"name": name, "decisions": [_as_plain_values(each, as_json and not file) for each in entries]} | result
    show(result, _described(result), as_json)


def _from_a_table(name: str, store: str | None, file: str, author: str) -> tuple[list[str], dict[str, Any]]:
    from prep_ops.concurrency import batched
    from prep_ops.fetch.inputs.inputs import open_inputs
    from prep_ops.lookup.builds import open_build, require_rows
    from prep_ops.lookup.index import open_index
    from prep_ops.review.deciding import decide
    from prep_ops.review.table import read_marks

    contents = require_rows(open_build(name, store))
    with open_index(contents) as index, open_inputs(contents.corpus, index.db.scratch) as inputs:
        marks = read_marks(index, inputs.file(file))
        ids = [decide(contents.corpus, author, some).id for some in batched(marks.lines, _LINES_IN_A_DECISION)]
    return ids, {"passed_over": marks.passed_over, "examples": marks.examples, "not_in_corpus": marks.not_in_corpus}


def _as_plain_values(entry: "Entry", with_lines: bool) -> dict[str, Any]:
    from prep_ops.store.documents import id_time

    decision, undone = entry.decision, entry.undone
    return {
        "id": decision.id,
        "time": f"{id_time(decision.made):%Y-%m-%dT%H:%M:%SZ}",
        "author": decision.author,
        "summary": entry.summary,
        "pending": entry.is_pending,
        "undone_by": undone and undone.author,
        "undone_at": undone and f"{id_time(undone.made):%Y-%m-%dT%H:%M:%SZ}",
    } | ({"lines": [line.model_dump(exclude_none=True) for line in decision.lines]} if with_lines else {})


def _described(result: dict[str, Any]) -> Iterator[str]:
    for each in result["decisions"]:
        state = f"; undone by {each['undone_by']}" * bool(each["undone_at"]) + "; pending" * each["pending"]
        yield f"{each['id']}  {each['time']}  {each['author']}: {each['summary']}{state}"
    if not result["decisions"]:
        yield "Nothing was decided" if "passed_over" in result else f"{result['name']} has no decisions"
    if count := result.get("not_in_corpus"):
        yield f"Not in the corpus now, and saved in case they come: the pictures of {counted(count, 'line')}"
    if count := result.get("passed_over"):
        yield f"Passed over {counted(count, 'line')}:"
        yield from (f"  {each}" for each in result["examples"])
    if any(each["pending"] for each in result["decisions"]):
        yield "What is pending takes effect at the next build"
