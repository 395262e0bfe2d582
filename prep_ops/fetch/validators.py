"""HTTP validators: asking a server whether what we hold is still current."""

from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import NamedTuple


class Validators(NamedTuple):
    etag: str | None = None
    last_modified: str | None = None

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Validators":
        etag, modified = headers.get("ETag"), headers.get("Last-Modified")
        try:
            # Dates count whole seconds, so a file changed twice in the second it was served would look unchanged.
            settled = (
                parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(modified or "")
            ).total_seconds() > 1
        except (KeyError, ValueError, TypeError):
            settled = False
        return cls(_sendable(etag), _sendable(modified) if settled else None)

    @property
    def conditions(self) -> dict[str, str]:
        if self.etag:
            return {"If-None-Match": self.etag}
        return {"If-Modified-Since": self.last_modified} if self.last_modified else {}


def _sendable(value: str | None) -> str | None:
    return value if value and value.isascii() and value.isprintable() else None


class Fetched(NamedTuple):
    body: bytes | None  # None when the server says that our copy is current.
    validators: Validators
