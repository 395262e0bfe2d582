"""What a page's address asks for, and the SQL that is true of those rows."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, Field

from prep_ops.browser.measures import Measure, measure_named
from prep_ops.browser.search import search_sql
from prep_ops.corpus.manifest import Manifest
from prep_ops.corpus.summary import HOST
from prep_ops.errors import DELIBERATE_REASONS, DROP_REASONS, InputError
from prep_ops.formats.sql import among, literal

Whole = Annotated[int, Field(ge=-(2**62), le=2**62)]
# The groups of fates that a page offers, beside each single drop reason.
FATES = {
    "kept": ("kept", "fate = 'kept'"),
    "dropped": ("dropped", "fate != 'kept'"),
    "failed": ("failed", f"NOT {among('fate', ('kept', *DELIBERATE_REASONS))}"),
    "eligible": ("kept or failed", f"NOT {among('fate', DELIBERATE_REASONS)}"),
    "all": ("kept or dropped", "true"),
}


class Query(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fate: str = "kept"
    rule: str = ""
    null: bool = False  # Only the rows for which the rule, or else the measure, was null.
    split: str = ""
    label: Whole | None = None
    host: str = ""
    picture: str = ""  # Its SHA-256.
    q: str = ""
    about: Annotated[str, Field(max_length=1_000)] = ""  # A phrase to search for by meaning,
    like: Whole | None = None  # or the position of a picture.
    change: Literal["", "added", "changed", "removed"] = ""
    added: bool = False  # Added or changed.
    by: str = ""  # The measure that the next three, and a threshold, are of.
    low: float | None = None
    high: float | None = None  # Not included.
    value: str | None = None
    sort: str = ""  # A measure; with a minus, highest first.
    size: str = ""
    at: float | None = None  # A threshold.
    keep: Literal["higher", "lower"] = "higher"
    page: Annotated[int, Field(ge=1, le=10**9)] = 1
    start: Whole = 0  # The position in the source at which to begin; with `back`, to end.
    back: bool = False

    def address(self, **changes: Any) -> str:
        """Of the first page of the same view, with changes."""
        return "?" + urlencode(self.model_copy(update={"page": 1} | changes).model_dump(exclude_defaults=True))

    @property
    def is_plain(self) -> bool:
        return self.model_dump(exclude_defaults=True).keys() <= {"split", "size", "page"}

    def ignored(self, measures: dict[str, Measure]) -> Iterator[str]:
        """A sentence for each control that has no effect."""
        has_range = self.low is not None or self.high is not None
        if not self.by and (has_range or self.value is not None):
            yield "From, Below and Equal to are ignored until you choose something under Filter by."
        elif has_range and measures[self.by].shape != "number":
            yield f"From and Below are ignored, since {self.by} is not a number."
        if self.rule and "fate" in self.model_fields_set and self.fate not in ("filtered", "dropped", "all"):
            yield f"These are the rows that the rule {self.rule} dropped, so the choice under Rows is ignored."

    def condition(self, manifest: Manifest) -> str:
        if self.fate not in FATES and self.fate not in DROP_REASONS:
            raise InputError(f"{self.fate!r} is no fate of a row")
        parts = [FATES[self.fate][1] if self.fate in FATES else f"fate = {literal(self.fate)}"]
        if self.rule:
            was_null = "was_null" if manifest.curation.conditions else "false"
            parts = ["fate = 'filtered'", f"rule = {literal(self.rule)}", *[was_null] * self.null]
        equal = {"split": self.split or None, "label": self.label, HOST: self.host or None}
        equal["sha256"] = self.picture or None
        parts += [among(value, [wanted]) for value, wanted in equal.items() if wanted is not None]
        if self.by:
            parts += self._within(manifest)
        return " AND ".join([*parts, search_sql(self.q, manifest.traits.classes)])

    def _within(self, manifest: Manifest) -> list[str]:
        measure = measure_named(manifest, self.by)
        if self.null and not self.rule:
            return [f"{measure.sql} IS NULL", *["signals IS NOT NULL"] * ("signals" in measure.sql)]
        if measure.shape != "number":
            return [f"({measure.sql}::VARCHAR)[:100] = {literal(self.value)}"] if self.value is not None else []
        bounds = ((">=", self.low), ("<", self.high), ("=", _number(self.value)))
        return [f"{measure.sql} {sign} '{bound!r}'::DOUBLE" for sign, bound in bounds if bound is not None]


def _number(text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number") from None
