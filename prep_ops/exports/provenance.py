"""What a manifest says of how a release was made, as lines of a data card's tables."""

import json
import posixpath
from collections.abc import Iterator
from typing import Any

from prep_ops.corpus.manifest import Manifest
from prep_ops.errors import DELIBERATE_REASONS, REVIEW
from prep_ops.exports.job import ExportJob
from prep_ops.formats.sql import among
from prep_ops.formats.tables import INDEX
from prep_ops.spec.base import GIVEN_MODULE
from prep_ops.spec.signals import USUAL_PROMPT
from prep_ops.store.repository import Repository

_PLACES = ("dataset", "subset", "path", "images", "mirror", "call")
_OF_THE_MACHINE = ("kind", "model", "call", "batch_size", "runs_on", "timeout")


def _shown(value: Any) -> Any:
    """A path on the machine that built it says nothing to others, and may name a person."""
    if isinstance(value, dict):
        return {key: _shown(each) for key, each in value.items() if each not in (None, [], {})}
    if isinstance(value, list):
        return list(map(_shown, value))
    if isinstance(value, str) and value.startswith(GIVEN_MODULE):
        return f"{value.partition(':')[2]}, given in Python"
    return posixpath.basename(value.rstrip("/")) if isinstance(value, str) and value.startswith("/") else value


def _settings(value: Any) -> str:
    shown = _shown(value)
    return "" if shown in (None, [], {}) else shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def sources(manifest: Manifest) -> Iterator[tuple[str, str]]:
    source = manifest.settings["source"]
    places = [*manifest.lineage.parents, *(_shown(source[key]) for key in _PLACES if source.get(key))]
    yield from ((source["kind"], place.replace("{date}", manifest.date)) for place in places or [""])
    yield from (("side table", _shown(each["path"])) for each in manifest.settings.get("join", ()))


def counts_by_rule(job: ExportJob, corpus: Repository, manifest: Manifest) -> Iterator[tuple[str, str, int]]:
    """Also the rules that dropped nothing, and then the reasons for which pictures failed."""
    is_own, settings, filters = manifest is job.contents.manifest, manifest.settings, manifest.outputs.choices.filters
    index = job.index if is_own else job.db.attach_stored(corpus, manifest.index_files, INDEX)
    named = f"if({among('fate', DELIBERATE_REASONS)}, coalesce(rule, fate), 'failed as ' || fate)"
    counts = dict(
        job.db.rows(f"SELECT {named}, count(*) FROM {index} WHERE fate != 'kept' GROUP BY 1 ORDER BY 2 DESC, 1")
    )
    excluded = settings.get("exclude", ())
    rules = {name: value for name, value in filters.items() if name not in ("where", "placeholder_after")}
    rules |= {each.name: each.sql for each in manifest.curation.conditions}
    rules["exclude"] = [each for each in excluded if isinstance(each, str)]
    rules["like"] = [each for each in excluded if isinstance(each, dict)]
    rules["dedupe"] = settings.get("dedupe") and "the same bytes"
    rules["near"] = "near copies" if manifest.curation.drops_near_copies else None
    rules["held_out"] = "copies of pictures in another split" if manifest.curation.separates_splits else None
    rules |= {"split_by": settings.get("split_by"), "sample": settings.get("sample")}
    rules[REVIEW] = "dropped by a person" if manifest.curation.decisions else None
    yield from (
        (name, _settings(value), counts.pop(name, 0)) for name, value in rules.items() if value not in (None, [])
    )
    yield from ((name, "", count) for name, count in counts.items())


def models(manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    for name, given in manifest.settings.get("signals", {}).items():
        if given["kind"] == "caption" and not given.get("prompt"):
            given = given | {"prompt": f"for a chat model: {USUAL_PROMPT}"}
        maker = ", ".join(filter(None, [given["kind"], _shown(given.get("model") or given.get("call"))]))
        yield name, maker, _settings({key: value for key, value in given.items() if key not in _OF_THE_MACHINE})
    if captions := _settings({key: value for key, value in (manifest.settings.get("captions") or {}).items() if value}):
        yield "the captions", "", captions


def edits(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for given in manifest.settings.get("edits", ()):
        settings = {key: value for key, value in given.items() if key not in _OF_THE_MACHINE}
        yield _shown(given.get("call", "blur")), _settings(settings)
