"""The JSON documents of a store: versioned, and sealed with a checksum."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from prep_ops.errors import CheckError, InputError

FORMAT_VERSION = 3
_LENDER = re.compile(r"@([A-Za-z0-9][^/]*)/")


def is_borrowed(path: str) -> bool:
    return path.startswith("@")


def lender_of(path: str) -> str | None:
    return found[1] if (found := _LENDER.match(path)) else None


def own_path(path: str) -> str:
    """A file's path within the corpus that owns it."""
    return path.partition("/")[2] if is_borrowed(path) else path


def file_number(checksum: str) -> int:
    return int(checksum[:15], 16)


def digest(*values: Any) -> str:
    """A name for JSON-like values: 128 bits of their SHA-256."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:32]


def new_id() -> str:
    """Unique, and sorts by time."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%dT%H%M%S}-{now.microsecond:06}-{secrets.token_hex(2)}"


def id_time(identifier: str) -> datetime:
    return datetime.strptime(identifier[:22], "%Y%m%dT%H%M%S-%f").replace(tzinfo=UTC)


def id_age(identifier: str) -> float:
    """In seconds."""
    return (datetime.now(UTC) - id_time(identifier)).total_seconds()


class Data(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)


class Blob(Data):
    """A stored file. Its path is relative to its corpus; or, after `@<name>/`, to the corpus that lends it."""

    path: str
    size: int
    checksum: str

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        if path.startswith("/") or ".." in path.split("/") or (is_borrowed(path) and not _LENDER.match(path)):
            raise ValueError("leaves the store")
        return path

    def lent_by(self, corpus: str) -> "Blob":
        """As another corpus names it. One that is itself borrowed keeps its owner."""
        return self if is_borrowed(self.path) else self.model_copy(update={"path": f"@{corpus}/{self.path}"})

    @property
    def number(self) -> int:
        """How an index names it."""
        return file_number(self.checksum)

    def as_own(self) -> "Blob":
        return self.model_copy(update={"path": own_path(self.path)})


class _NewerOrDamagedError(InputError, CheckError):
    """The damage may be in the version number itself, so a repair looks at the file."""


class Document(Data):
    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        fields = self.model_dump(mode="json")
        return json.dumps({**fields, "checksum": digest(fields)}, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> Self:
        try:
            fields = json.loads(data)
            is_sealed = fields.pop("checksum", None) == digest(fields)
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise (InputError if is_sealed else _NewerOrDamagedError)(
                    f"{origin} has format_version {version}, and this prep-ops reads up to {FORMAT_VERSION}; upgrade it"
                )
            if not is_sealed:
                raise ValueError("wrong checksum")
            if version < FORMAT_VERSION:
                raise InputError(
                    f"{origin} was written by an earlier prep-ops; run `prep-ops migrate` once on this store"
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError, AttributeError, ValidationError):
            raise CheckError(f"{origin} is damaged: it is cut short or does not match its checksum") from None


class Record(Document):
    """What one step made from one set of inputs. Its existence says that the step is done.

    Each step's own kind of record fixes `step`, and gives `facts` a model.
    """

    step: str
    key: str
    created: str = Field(default_factory=new_id)
    part: str | None = None
    files: dict[str, Blob] = {}
    counts: dict[str, int] = {}
    facts: Any = {}

    @classmethod
    def step_name(cls) -> str:
        return str(cls.model_fields["step"].default)

    @classmethod
    def among(cls, records: "Iterable[Record]") -> list[Self]:
        """Those of this step, oldest first."""
        ours = (cls.model_validate(dict(each)) for each in records if each.step == cls.step_name())
        return sorted(ours, key=lambda each: each.created)

    @property
    def path(self) -> str:
        return record_path(self.step, self.key)

    @property
    def results(self) -> dict[str, Blob]:
        """Its files, less the table of what a part was to fetch. That can hold secrets, and is never handed on."""
        return {role: blob for role, blob in self.files.items() if role != "wanted"}


def record_path(step: str, key: str) -> str:
    return f"records/{step}/{key}.json"
