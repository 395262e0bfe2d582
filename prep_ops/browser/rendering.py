"""The pages as HTML. Jinja escapes every value, so captions, URLs and file names stay text."""

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from prep_ops.browser.measures import exactly
from prep_ops.browser.query import Query
from prep_ops.browser.search import highlighted
from prep_ops.errors import DELIBERATE_REASONS, TRANSIENT_REASONS
from prep_ops.lookup.pictures import why_no_picture
from prep_ops.progress import counted, human_age, human_bytes
from prep_ops.store.documents import id_age, id_time

_STYLE, _SCRIPT = (
    "".join((files("prep_ops.browser") / "templates" / name).read_text("utf-8") for name in names)
    for names in (["style.css"], ["page.js", "deciding.js"])
)
CONTENT_POLICY = "default-src 'none'; img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
CONTENT_POLICY += "; ".join(
    f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
    for kind, text in (("style", _STYLE), ("script", _SCRIPT))
)


def _kind_of(reason: str) -> str:
    return "on purpose" if reason in DELIBERATE_REASONS else "transient" if reason in TRANSIENT_REASONS else "final"


def _plain(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_templates = Environment(
    loader=PackageLoader("prep_ops.browser"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "count": "{:,}".format,
    "counted": counted,
    "share": "{:.1%}".format,
    "bytes": human_bytes,
    "age": lambda identifier: human_age(id_age(identifier)),
    "moment": lambda identifier: f"{id_time(identifier):%Y-%m-%d %H:%M} UTC",
    "kind": _kind_of,
    "plain": _plain,
    "exactly": exactly,
    "highlighted": highlighted,
    "why_no_picture": why_no_picture,
    "origin": lambda line: json.loads(line["meta"] or "{}").get("corpus"),
    "segment": lambda text: quote(text, safe=""),
}
_templates.globals |= {
    "style": Markup(_STYLE),
    "script": Markup(_SCRIPT),
    "policy": CONTENT_POLICY,
    "ask": Query().address,
    "author": None,
    "pending": None,
}


def render(template: str, root: str | None, **values: Any) -> str:
    """`root` is the path that the browser is mounted at; None for a page that stands alone and has no links."""
    return _templates.get_template(f"{template}.html").render(root=root, template=template, **values)
