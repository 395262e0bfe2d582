"""The rows of `python.yaml`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any


def rows(folder: str) -> Iterator[dict[str, Any]]:
    here = Path(__file__).parent
    for path in sorted((here / folder).rglob("*.jpg")):
        yield {"path": path.relative_to(here), "text": f"a photo of a {path.parent.name}", "label": path.parent.name}
