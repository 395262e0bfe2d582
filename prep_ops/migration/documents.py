"""The documents of formats 1 and 2, as plain data."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from prep_ops.columns.chunks import chunk_schema
from prep_ops.concurrency import thread_map
from prep_ops.corpus.lists import put_table, save_list
from prep_ops.corpus.manifest import Outputs
from prep_ops.corpus.run import Run, RunPart
from prep_ops.errors import CheckError
from prep_ops.redaction import settings_without_secrets
from prep_ops.store.documents import FORMAT_VERSION, digest
from prep_ops.store.repository import DOCUMENTS_WITH_SPARES, SPARES, Repository

Old = dict[str, Any]

REPAIR_FIRST = "mend it with `prep-ops verify NAME --repair` of the version that wrote it, and then migrate"


def parsed(text: str) -> Old:
    """A file's SHA-256 is now its `checksum`."""

    def renamed(fields: Old) -> Old:
        if fields.keys() == {"path", "size", "sha256"}:
            fields["checksum"] = fields.pop("sha256")
        return fields

    found: Old = json.loads(text, object_hook=renamed)
    return found


def _sealed(data: bytes | None) -> Old | None:
    with suppress(ValueError, AttributeError, TypeError):
        fields: Old = json.loads(data or b"")
        if fields.pop("checksum", None) == digest(fields):
            return parsed(json.dumps(fields))
    return None


def load_any(corpus: Repository, path: str) -> Old | None:
    """In whichever format it has; from its spare if need be. None if neither is sound."""
    return _sealed(corpus.read(path)) or _sealed(corpus.read(f"{SPARES}/{path}"))


def is_old(document: Old | None) -> bool:
    return document is not None and document["format_version"] < FORMAT_VERSION


def paths_in(corpus: Repository, folder: str) -> list[str]:
    return [f"{folder}/{name}.json" for name in sorted({*corpus.names(folder), *corpus.names(f"{SPARES}/{folder}")})]


def old_documents(corpus: Repository, folder: str, are_needed: bool = True) -> Iterator[tuple[str, Old]]:
    """Those that are still to migrate, in order, by path."""
    paths = paths_in(corpus, folder)
    for path, document in zip(paths, thread_map(partial(load_any, corpus), paths), strict=True):
        if document is None and are_needed:
            raise CheckError(f"{corpus.describe(path)} is damaged; {REPAIR_FIRST}")
        if document and is_old(document):
            yield path, document


def reseal(corpus: Repository, path: str, document: Old, version: int = FORMAT_VERSION) -> None:
    """For a document whose fields have not changed."""
    fields = document | {"format_version": version}
    corpus.overwrite(path, json.dumps(fields | {"checksum": digest(fields)}, separators=(",", ":")).encode())
    if path.startswith(DOCUMENTS_WITH_SPARES):
        corpus.keep_spare(path)


def build_inputs(corpus: Repository, old: Old) -> Old:
    """A run's or a manifest's fields, with what `BuildInputs` now has."""
    settings = old["settings"] | {
        "resized": old["settings"]["lmdb"],
        "lmdb": None,
        "source": dict(old["settings"]["source"]),
    }
    settings["sample"] = settings["source"].pop("sample", None)
    outputs = old.get("outputs") or Outputs.of(settings, old["traits"]["is_grey"]).model_dump()
    curation = old.get("curation", {})
    if curation.get("benchmarks"):  # Their views were taken in another way.
        views = put_table(corpus, [], chunk_schema("views"))
        benchmarks = [
            each | {"files": {"pictures": each["files"]["pictures"], "values": views}}
            for each in curation["benchmarks"]
        ]
        curation = curation | {"benchmarks": benchmarks}
    return old | {
        "format_version": FORMAT_VERSION,
        "settings": settings_without_secrets(settings),
        "outputs": outputs | {"shard_rows": None},  # The old shards have the pictures' metadata, so they are let go.
        "curation": curation,
    }


def migrated_run(corpus: Repository, old: Old) -> Run:
    """It cannot be resumed, but it still tells gc what was fetched, and takedowns where the exports are."""
    keys = dict.fromkeys([*old["known_parts"], *(part["key"] for part in old["new_parts"])])
    parts = save_list(corpus, RunPart, (RunPart(key=key) for key in keys))
    fields = {"parts": parts, "unfinished": 0, "basis": None, "repeats": None, "warnings": []}
    return Run.model_validate(build_inputs(corpus, old) | fields)
