"""The commands, in the order that `--help` lists them. Each imports its work when it runs."""

from typing import Annotated

import typer

from prep_ops import __version__
from prep_ops.cli import building, corpora, questions, reading, review, upkeep, verifying
from prep_ops.cli.output import reporting

app = typer.Typer(
    help="Build and refresh image and image-text training corpora.",
    epilog="""\b
Examples:
  prep-ops init photos/
  prep-ops build photos.yaml --store corpora
  prep-ops export photos --store corpora --format lmdb --out photos.lmdb

\b
Exit status:
  0 done; 1 a gate or check failed; 2 bad input; 3 store or network trouble""",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"prep-ops {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


for _command in (
    building.init,
    building.plan,
    building.build,
    corpora.list_,
    reading.releases,
    questions.rows,
    questions.show_,
    questions.search,
    questions.browse,
    review.review,
    questions.spec,
    questions.diff,
    reading.report,
    reading.export,
    building.lmdb,
    verifying.verify,
    upkeep.rollback,
    upkeep.resume,
    upkeep.pin,
    upkeep.unpin,
    upkeep.takedown,
    corpora.gc,
    corpora.rename,
    corpora.delete,
    upkeep.pull,
    corpora.migrate,
    building.schema,
):
    app.command(_command.__name__.rstrip("_"))(reporting(_command))
