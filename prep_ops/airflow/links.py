"""Addresses in the corpus browser."""

from typing import Any
from urllib.parse import urlsplit

from airflow.sdk import BaseOperatorLink

from prep_ops.airflow.compat import conf


def _base_url() -> str:
    return (conf.get("api", "base_url", fallback=None) or "").rstrip("/")


def browser_path(page: str = "") -> str:
    """Without a host, so that the login cookie applies under whatever name the server is reached."""
    return f"{urlsplit(_base_url()).path}/prep-ops/{page}"


def browser_url(page: str) -> str:
    """For a log, which makes links only of whole addresses."""
    return f"{_base_url()}/prep-ops/{page}"


def build_page(corpus: str, build: str) -> str:
    return f"corpora/{corpus}/builds/{build}"


class BrowserLink(BaseOperatorLink):
    name = "Corpus"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return browser_path(getattr(operator, "_page", ""))
