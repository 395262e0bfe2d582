"""The arguments that several commands share."""

import getpass
import os
from typing import Annotated

import typer

from prep_ops.cli import completion

SpecPath = Annotated[str, typer.Argument(metavar="SPEC", help="The corpus's YAML spec.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The corpus's name.", autocompletion=completion.names)]
Ref = Annotated[
    str, typer.Argument(metavar="REF", help="name, name@<release id> or name@<date>.", autocompletion=completion.refs)
]
BuildRef = Annotated[
    str,
    typer.Argument(
        metavar="REF", help="name, name@<id>, name@<date>, or name@refused.", autocompletion=completion.refs
    ),
]
Author = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. Default: your login name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")]
StoreUrl = Annotated[
    str | None,
    typer.Option(
        "--store", metavar="STORE", help="A folder, or an s3://, gs:// or az:// prefix. Default: $PREP_OPS_STORE."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Date = Annotated[
    str | None, typer.Option(metavar="YYYY-MM-DD", help="The as-of date for {date}. Default: today in UTC.")
]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Try every transient failure again now.")]
Refetch = Annotated[bool, typer.Option("--refetch", help="Ask every URL again, with its ETag or Last-Modified.")]
RetryReason = Annotated[
    list[str] | None,
    typer.Option(metavar="REASONS", help="Try the rows with these drop reasons again now, as in forbidden,tls."),
]


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # As in a container that runs under a bare number.
        return f"user {os.getuid()}"
