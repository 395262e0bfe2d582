"""How a notebook shows a release."""

import base64
import io
import itertools
from collections.abc import Iterator
from html import escape

from PIL import Image

from prep_ops.errors import PrepOpsError
from prep_ops.progress import counted
from prep_ops.reading.contents import Contents, IndexLine

_PICTURES, _SIDE = 8, 160


def as_html(contents: Contents) -> str:
    manifest = contents.manifest
    counts = {name: each.rows for name, each in manifest.splits.items()}
    counts |= {f"dropped as {reason}": count for reason, count in manifest.rows.dropped.items()}
    rows = "".join(f"<tr><td>{escape(name)}</td><td>{count:,}</td></tr>" for name, count in counts.items())
    try:
        pictures = "".join(_figure(contents, line) for line in itertools.islice(_first_lines(contents), _PICTURES))
    except (PrepOpsError, OSError) as error:
        pictures = escape(f"Its pictures cannot be shown: {error}")
    return (
        f"<p><b>{escape(contents.ref)}</b>, as of {escape(manifest.date)}: {counted(manifest.rows.kept, 'row')}</p>"
        f'<table>{rows}</table><div style="display: flex; flex-wrap: wrap; gap: 8px">{pictures}</div>'
    )


def _first_lines(contents: Contents) -> Iterator[IndexLine]:
    splits = sorted(contents.manifest.splits, key=lambda name: name != "train")
    return (line for split in splits for line in contents.kept_lines(split) if line["first"])


def _figure(contents: Contents, line: IndexLine) -> str:
    size = next((each for each in contents.sizes if isinstance(each, int) and each >= _SIDE), None)
    image = Image.open(io.BytesIO(contents.image(line, size)))
    image.thumbnail((_SIDE, _SIDE))
    image.convert("RGB").save(data := io.BytesIO(), "jpeg", quality=80)
    label = contents.manifest.traits.class_name(line["label"]) or line["label"]
    words = contents.captions(line)[contents.drawn_caption(line)] or ("" if label is None else str(label))
    source = f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
    return (
        f'<figure style="margin: 0; width: {_SIDE}px; overflow-wrap: anywhere">'
        f'<img src="{source}" alt="Row {line["position"] + 1}">'
        f'<figcaption class="tex2jax_ignore mathjax_ignore">{escape(words[:120])}</figcaption></figure>'
    )
