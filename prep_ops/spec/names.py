"""Which names a user's function or SQL mentions. It reads their text, since parsing a DAG must run no user's code."""

import ast
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def mentioned(names: Iterable[str], sql: Iterable[str]) -> list[str]:
    """Those that stand in any of the expressions, outside its quoted text."""
    code = " ; ".join(re.sub(r"'[^']*'", "''", each) for each in sql)
    patterns = ((name, re.sub("_+", r"[\\s_-]+", name)) for name in names)
    return [name for name, pattern in patterns if re.search(rf"(?<![\w.]){pattern}(?!\w)", code, re.IGNORECASE)]


def written_parameters(call: str, folder: str) -> list[str] | None:
    """Of the `def` that `module:name` names, but for those with a default. None if the module's text has no such."""
    module, _, name = call.partition(":")
    stems = (Path(each, *module.split(".")) for each in (*sys.path, folder))
    files = (file for stem in stems for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py"))
    with suppress(StopIteration, OSError, SyntaxError, ValueError):
        node: ast.AST = ast.parse(next(filter(Path.is_file, files)).read_bytes())
        for part in name.split("."):
            node = next(each for each in reversed(getattr(node, "body", [])) if getattr(each, "name", "") == part)
        if isinstance(node, ast.FunctionDef):
            given = node.args
            positional = [each.arg for each in (*given.posonlyargs, *given.args)]
            required = positional[: len(positional) - len(given.defaults)]
            required += [each.arg for each, usual in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not usual]
            every = (*positional, *(each.arg for each in given.kwonlyargs))
            return inputs_among([each for each in every if each not in ("self", "cls")], required)
    return None


def inputs_among(parameters: list[str], required: Iterable[str]) -> list[str]:
    """A parameter with a default is the function's own affair, unless it asks for the pictures or their captions."""
    wanted = {*required, "images", "texts"}
    return [name for name in parameters if name in wanted] or ["images"]
