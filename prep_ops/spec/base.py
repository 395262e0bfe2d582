"""What every section of a spec shares: strictness, and the types of paths and names."""

import glob
import os
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from prep_ops.errors import suggestion

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
SPLIT_PATTERN = r"^[A-Za-z0-9_]{1,50}$"


def _anchored(location: str, info: ValidationInfo, is_pattern: bool = False) -> str:
    if "://" in location:
        parts = urlsplit(location)
        if parts.scheme not in ("http", "https", "s3"):
            raise ValueError(f"{parts.scheme}:// is not supported; use a path, s3://, http:// or https://")
        if "@" in parts.netloc:
            raise ValueError("a password in a URL would be stored with the corpus; put it in ~/.netrc")
        return location
    folder = (info.context or {}).get("folder", "")
    if is_pattern and any(character in location for character in "*?["):
        folder = glob.escape(folder)
    return os.path.normpath(os.path.join(folder, os.path.expanduser(location)))


def _location(location: str, info: ValidationInfo) -> str:
    return _anchored(location, info)


def _pattern(location: str, info: ValidationInfo) -> str:
    return _anchored(location, info, is_pattern=True)


Location = Annotated[str, Field(min_length=1), AfterValidator(_location)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_pattern)]
SplitName = Annotated[str, Field(pattern=SPLIT_PATTERN)]
Count = Annotated[int, Field(gt=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) and cls.model_config["extra"] == "forbid" else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), cls.model_fields) or f"; the keys here are {', '.join(cls.model_fields)}"
                raise PydanticCustomError("unknown_key", "unknown key{hint}", {"key": str(key), "hint": hint})
        return data
