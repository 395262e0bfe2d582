"""Reading a spec from YAML, with errors that name the file and the field."""

import os
import re
import unicodedata
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from prep_ops.errors import InputError, suggestion
from prep_ops.spec.model import Spec


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would keep the last without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_spec(path: str | os.PathLike[str]) -> Spec:
    try:
        return _load(path)
    except InputError as error:
        raise InputError(f"{error}{_invisible_character(path)}") from None


def specs_in(folder: Path) -> list[Path]:
    return sorted(path.absolute() for path in folder.glob("[!.]*") if path.suffix in (".yaml", ".yml"))


def _invisible_character(path: str | os.PathLike[str]) -> str:
    """Text that was copied from a web page has them, and looks right."""
    with suppress(OSError, UnicodeError):
        for number, line in enumerate(Path(path).read_text("utf-8-sig").split("\n"), 1):
            if found := re.search("[\u00a0\u2000-\u200d\u202f\u2060\u3000]", line.partition("#")[0]):
                name = f"U+{ord(found[0]):04X} {unicodedata.name(found[0])}"
                return f". Line {number} has the invisible character {name}, which YAML does not take for a space"
    return ""


def _load(path: str | os.PathLike[str]) -> Spec:
    try:
        data = yaml.load(Path(path).read_bytes(), _StrictLoader)
    except OSError as error:
        raise InputError(f"{path}: cannot read the spec: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}: not valid YAML{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not UTF-8 or UTF-16 text; save the spec as UTF-8") from None
    except ValueError as error:  # An impossible date.
        raise InputError(f"{path}: not valid YAML: {error}") from None
    return parse_spec(data, origin=str(path), folder=os.path.dirname(os.path.abspath(path)))


def is_table(value: Any) -> bool:
    """Of pandas, polars or Arrow."""
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "iterrows") or hasattr(value, "collect_schema")


def _objects_in(data: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(data, dict | list):
        for name, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _objects_in(value, f"{key}.{name}".lstrip(".")) if name not in ("notify", "airflow") else ()
    elif is_table(data) or callable(data):
        yield key, "a table" if is_table(data) else "a function"


def parse_spec(data: Any, origin: str, folder: str = "") -> Spec:
    if not isinstance(data, dict):
        raise InputError(f"{origin}: a spec is a YAML mapping with at least `name` and `source`")
    for key, what in _objects_in(data):
        raise InputError(
            f"{origin}: {key} is {what} in this process's memory, which only prep_ops.build and plan can take. "
            "It cannot be a DAG, whose tasks run later and on other machines. Save the table to a file and give its "
            "`path`, or put the function in a module and give its `call`"
        )
    try:
        return Spec.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        raise InputError(f"{origin}: {explain(error, data)}") from None


def explain(error: ValidationError, data: Any) -> str:
    """One clause for each wrong field. A field that allows several types reports its most specific fault."""
    faults: dict[str, str] = {}
    for details in error.errors():
        faults.setdefault(_field(details, data), _fault(details))
    deepest = {
        field: fault for field, fault in faults.items() if not any(other.startswith(f"{field}.") for other in faults)
    }
    return "; ".join(f"{field}: {fault}" if field else fault for field, fault in deepest.items())


def _field(details: ErrorDetails, data: Any) -> str:
    """The error's path through the user's data, without the names that pydantic gives to union members."""
    steps = []
    for step in details["loc"]:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            steps.append(str(step))
            data = data[step]  # type: ignore[index]
    if details["type"] == "missing":
        steps.append(str(details["loc"][-1]))
    elif details["type"] == "unknown_key":
        steps.append(details["ctx"]["key"])
    return ".".join(steps)


def _fault(details: ErrorDetails) -> str:
    context = details.get("ctx", {})
    if details["type"] == "literal_error":
        choices = re.findall(r"\w[\w-]*", context["expected"].replace(" or ", ","))
        given = str(details["input"])
        return f"{given!r} is not one of {', '.join(choices)}{suggestion(given, choices)}"
    if details["type"] == "missing":
        return "required"
    if details["type"] in ("model_type", "model_attributes_type"):
        return f"should be a mapping of keys, not {details['input']!r}"
    if details["type"] in ("value_error", "unknown_key"):
        return details["msg"].removeprefix("Value error, ")
    return f"{details['msg'].removeprefix('Input ')} (got {details['input']!r})"
