"""What every section of a spec shares: strictness, and the types of paths and names."""

import codecs
import glob
import os
import re
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from prep_ops.clouds import CLOUDS, SCHEMES
from prep_ops.errors import suggestion

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
GIVEN_TABLE = "a table given in Python.parquet"
GIVEN_MODULE = "given_in_python"
SPLIT_PATTERN = r"^[A-Za-z0-9_]{1,50}$"


def _anchored(location: str, info: ValidationInfo, is_pattern: bool = False) -> str:
    if "://" in location:
        parts = urlsplit(location)
        if parts.scheme not in ("http", "https", *CLOUDS):
            raise ValueError(f"{parts.scheme}:// is not supported; use a path, {SCHEMES}, http:// or https://")
        if "@" in parts.netloc:
            raise ValueError("a password in a URL would be stored with the corpus; put it in ~/.netrc")
        return location
    folder = (info.context or {}).get("folder") or os.getcwd()
    if is_pattern and any(character in location for character in "*?["):
        folder = glob.escape(folder)
    return os.path.normpath(os.path.join(folder, os.path.expanduser(location)))


def _location(location: str, info: ValidationInfo) -> str:
    return _anchored(location, info)


def _pattern(location: str, info: ValidationInfo) -> str:
    return _anchored(location, info, is_pattern=True)


def _known_encoding(name: str) -> str:
    try:
        return name and codecs.lookup(name).name
    except LookupError as error:
        raise ValueError(str(error)) from None


def _layout(layout: str) -> str:
    levels = [level for level in layout.split("/") if level not in ("", ".")]
    for level in levels:
        if re.search("[{}]", level) and level not in ("{split}", "{label}", "{repeats}_{label}"):
            raise ValueError(f"{level!r} is not {{split}}, {{label}}, {{repeats}}_{{label}}, * or a folder's name")
    if max(layout.count("{split}"), layout.count("{label}")) > 1:
        raise ValueError("{split} and {label} may each stand once")
    return "/".join(levels)


Location = Annotated[str, Field(min_length=1), AfterValidator(_location)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_pattern)]
SplitName = Annotated[str, Field(pattern=SPLIT_PATTERN)]
Count = Annotated[int, Field(gt=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
FolderLayout = Annotated[str, AfterValidator(_layout)]
ListFormat = Literal["txt", "csv", "tsv", "json", "jsonl", "parquet"]
Delimiter = Annotated[str, Field(min_length=1, max_length=1)]
Call = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+(\.\w+)*$")]
Sql = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) and cls.model_config["extra"] == "forbid" else ():
            if key not in known:
                hint = suggestion(str(key), known) or f"; the keys here are {', '.join(known)}"
                raise PydanticCustomError("unknown_key", "unknown key{hint}", {"key": str(key), "hint": hint})
        return data

    @model_validator(mode="before")
    @classmethod
    def _take_empty_keys_as_left_out(cls, data: Any) -> Any:
        """YAML reads `description:`, or a section whose keys are all commented out, as null."""
        if not isinstance(data, dict) or not any(value is None for value in data.values()):
            return data
        may_be_empty = {
            field.alias or name
            for name, field in cls.model_fields.items()
            if (field.default_factory or field.default in ("", [], {})) and type(None) not in get_args(field.annotation)
        }
        return {key: value for key, value in data.items() if value is not None or key not in may_be_empty}
