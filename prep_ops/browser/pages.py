"""The pages as HTML. Jinja escapes every value, so captions, URLs and file names stay text."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from prep_ops.browser.gallery import Query, find_page, picture
from prep_ops.concurrency import thread_map
from prep_ops.errors import DELIBERATE_REASONS, TRANSIENT_REASONS
from prep_ops.progress import human_bytes
from prep_ops.releases.contents import Contents
from prep_ops.releases.history import load_pointer, pointed_at
from prep_ops.releases.model import Manifest
from prep_ops.releases.overview import list_releases
from prep_ops.store.documents import id_time
from prep_ops.store.repository import Repository

_RELEASES_SHOWN = 60
_REFUSALS_SHOWN = 20
_STYLE, _SCRIPT = (
    (files("prep_ops.browser") / "templates" / name).read_text("utf-8") for name in ("style.css", "theme.js")
)
CONTENT_POLICY = "default-src 'none'; img-src 'self' data:; form-action 'self'; base-uri 'none'; " + "; ".join(
    f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
    for kind, text in (("style", _STYLE), ("script", _SCRIPT))
)


def _age(identifier: str) -> str:
    seconds = (datetime.now(UTC) - id_time(identifier)).total_seconds()
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if count := int(max(seconds, 0) // length):
            return f"{count} {unit}{'s' * (count != 1)} ago"
    return "just now"


def _kind_of(reason: str) -> str:
    return "on purpose" if reason in DELIBERATE_REASONS else "transient" if reason in TRANSIENT_REASONS else "final"


_templates = Environment(
    loader=PackageLoader("prep_ops.browser"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "count": "{:,}".format,
    "share": "{:.1%}".format,
    "bytes": human_bytes,
    "age": _age,
    "moment": lambda identifier: f"{id_time(identifier):%Y-%m-%d %H:%M} UTC",
    "kind": _kind_of,
}
_templates.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT), "policy": CONTENT_POLICY}


def render(template: str, root: str | None, **values: Any) -> str:
    """`root` is the path that the browser is mounted at; None for a page that stands alone and has no links."""
    return _templates.get_template(f"{template}.html").render(root=root, **values)


def corpus_state(corpus: Repository) -> dict[str, Any]:
    pointer, refusals = load_pointer(corpus), corpus.names("refused")
    is_refused = bool(refusals) and (not pointer or refusals[-1] > pointer.planned)
    return {
        "latest": pointed_at(corpus, pointer) if pointer else None,
        "is_held": bool(pointer and pointer.is_held),
        "refused": refusals[-1] if is_refused else None,
    }


def corpus_page(corpus: Repository, root: str) -> str:
    names = corpus.names("refused")[::-1][:_REFUSALS_SHOWN]
    refusals = list(filter(None, thread_map(lambda name: corpus.load(Manifest, f"refused/{name}.json"), names)))
    releases = list_releases(corpus, _RELEASES_SHOWN)
    history = sorted(
        (entry for entry in releases if "trial" not in entry["tags"]), key=lambda e: (e["date"], e["release"])
    )
    values = {
        "releases": releases,
        "history": history,
        "refusals": refusals,
        "is_cut": len(releases) == _RELEASES_SHOWN,
    }
    return render("corpus", root, name=corpus.name, **values, **corpus_state(corpus))


def release_page(
    contents: Contents, root: str | None, has_gallery: bool, samples: list[dict[str, Any]] | None = None
) -> str:
    corpus, manifest = contents.corpus, contents.manifest
    pointer = load_pointer(corpus)
    return render(
        "release",
        root,
        name=corpus.name,
        build=manifest,
        is_latest=bool(pointer and pointer.release == manifest.id),
        has_gallery=has_gallery,
        snippet=_snippet(contents),
        samples=samples or [],
    )


def standalone_report(contents: Contents) -> str:
    samples = []
    for line in find_page(contents, Query()).lines[:12]:
        data, media_type = picture(contents, line["position"], None)
        samples.append({**line, "source": f"data:{media_type};base64,{base64.b64encode(data).decode()}"})
    return release_page(contents, None, False, samples)


def _snippet(contents: Contents) -> str:
    manifest = contents.manifest
    kind = "CaptionDataset" if manifest.traits.has_text else "ImageDataset"
    split = "train" if "train" in manifest.splits else next(iter(manifest.splits), "train")
    size = f", size={contents.sizes[-1]!r}" if contents.sizes else ""
    lines = [
        "import prep_ops",
        f"from prep_ops.torch import {kind}",
        "",
        f"release = prep_ops.open_release({contents.ref!r}, store={contents.corpus.store.url!r})",
        f"data = {kind}(release, split={split!r}{size})",
    ]
    return "\n".join(lines + ["shards = release.to_datasets()"] * bool(manifest.outputs.shard_rows))
