"""Where a list's files are: at its path, or in a Hugging Face data set."""

import fnmatch
import json
from urllib.parse import quote

from prep_ops.errors import InputError
from prep_ops.fetch.inputs import InputFile, Inputs
from prep_ops.sources.lists.reader import format_of
from prep_ops.sources.splits import file_splits
from prep_ops.spec.sources import Table

_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json")


def list_files(settings: Table, inputs: Inputs) -> tuple[list[InputFile], dict[str, str | None]]:
    """The files, and the split that a data set's file name gives, by location."""
    if settings.path:
        return inputs.files(settings.path), {}
    from prep_ops.fetch.http_files import hub_endpoint

    name, _, revision = (settings.dataset or "").partition("@")
    revision = quote(revision or "main", safe="")
    listing = inputs.signpost(f"{hub_endpoint()}/api/datasets/{name}/revision/{revision}")
    try:
        description = json.loads(listing.local().read_bytes())
        commit, paths = description["sha"], sorted(sibling["rfilename"] for sibling in description["siblings"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{listing.location}: not the description of a data set") from None
    paths = [path for path in paths if fnmatch.fnmatchcase(path, settings.files) and not path.endswith(_NOT_DATA)]
    # A repository often holds the same rows twice, or notes as .txt; the most data-like format wins.
    format = next(
        (kind for kind in ("parquet", "jsonl", "csv", "tsv", "json", "txt") if kind in map(format_of, paths)), None
    )
    if not format:
        raise InputError(f"the data set {name} has no list file that matches {settings.files!r}")
    splits = file_splits([path for path in paths if format_of(path) == format], inputs)
    wanted = [
        path for path, split in splits.items() if settings.split_column or settings.split in (None, split or "train")
    ]
    files = [inputs.fixed(f"{hub_endpoint()}/datasets/{name}/resolve/{commit}/{quote(path)}") for path in wanted]
    inputs.note(wanted)
    return files, {file.location: splits[path] for file, path in zip(files, wanted, strict=True)}
