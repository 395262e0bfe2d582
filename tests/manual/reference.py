"""The reference pages and the JSON Schema, made from the code. `make docs` writes them."""

import importlib
import inspect
import json
import re
from collections import defaultdict
from itertools import chain

from typer.testing import CliRunner

from prep_ops.airflow.operators.base import StepOperator
from prep_ops.cli.app import app
from prep_ops.spec.model import Spec
from tests.support.project import ROOT

NOTICE = "<!-- Written by `make docs`. -->"
PUBLIC_MODULES = ("prep_ops", "prep_ops.torch", "prep_ops.airflow", "prep_ops.airflow.operators")
_TYPE_NAMES = {"string": "text", "boolean": "true, false", "object": "mapping"}


def _type_of(field):
    if "anyOf" in field:
        return " or ".join(_type_of(each) for each in field["anyOf"] if each.get("type") != "null")
    if "$ref" in field or "oneOf" in field:
        return "section"
    if choices := field.get("enum") or ([field["const"]] if "const" in field else ()):
        return ", ".join(f"`{choice}`" for choice in choices)
    if field["type"] == "array":
        return f"list of {_type_of(field['items'])}"
    return _TYPE_NAMES.get(field["type"], field["type"])


def _keys(section, left_out=()):
    lines = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    for name, field in section["properties"].items():
        default = "" if field.get("default") in (None, "") else f"`{json.dumps(field['default'])}`"
        if name not in left_out:
            default = "required" if name in section.get("required", ()) else default
            lines.append(f"| `{name}` | {_type_of(field)} | {default} | {field.get('description', '')} |")
    return "\n".join(lines) if lines[2:] else ""


def _kinds(sections, field, shared):
    """A key that several kinds have is described at the first of them."""
    first_with = {}
    for choice in field["oneOf"]:
        section = sections[choice["$ref"].rpartition("/")[2]]
        kind, repeated = _type_of(section["properties"]["kind"]), defaultdict(list)
        for name, key in section["properties"].items():
            if name not in shared and (first := first_with.setdefault((name, json.dumps(key)), kind)) != kind:
                repeated[first].append(name)
        also = " ".join(f"It takes `{'`, `'.join(names)}` as {first} does." for first, names in repeated.items())
        yield from (
            f"### {kind}",
            section["description"],
            also,
            _keys(section, ("kind", *shared, *chain(*repeated.values()))),
        )


def spec_page():
    schema = Spec.model_json_schema()
    sections = schema["$defs"]
    blocks = [
        "# The spec",
        NOTICE,
        "Only `name` and `source` are required, and an unknown key is an error. Relative paths start at the spec's\n"
        "folder. `prep-ops schema` prints the JSON Schema, for editors.",
        _keys(schema),
    ]
    for name, field in schema["properties"].items():
        if name not in ("source", "signals", "lmdb") and (found := re.findall(r"\$defs/(\w+)", json.dumps(field))):
            blocks += [f"## `{name}`", *(_keys(sections[each]) for each in found)]
    shared = ("version", "batch_size", "runs_on")
    every_signal = {"properties": {key: sections["QualitySignal"]["properties"][key] for key in shared}}
    blocks += ["## `signals`", "Every kind takes these keys.", _keys(every_signal)]
    blocks += _kinds(sections, schema["properties"]["signals"]["additionalProperties"], shared)
    split = sections["FolderSource"]["properties"]["split"]["description"]
    blocks += ["## `source`", f"Every kind also takes `split`. {split}"]
    blocks += _kinds(sections, schema["properties"]["source"], ("split",))
    return "\n\n".join(filter(None, blocks)) + "\n"


def commands_page():
    def usage(*words):
        text = CliRunner().invoke(app, [*words, "--help"], prog_name="prep-ops", terminal_width=110).stdout
        return (
            "```text\n"
            + re.sub(r" +(-h, --help|--json|--store STORE +A folder).*\n", "", text).removesuffix("\nOptions:\n")
            + "```"
        )

    blocks = [
        "# Commands",
        NOTICE,
        "Every command that opens a store takes `--store`: a folder, or an `s3://`, `gs://` or `az://` prefix.\n"
        "The default is `$PREP_OPS_STORE`.",
        "Every command takes `--json`. With it, standard output is one object, also on failure.\n"
        "That of `build` has `release` (null when a gate refuses), `published`, `content_digest`,\n"
        "`failed_checks`, `rows` and `work`.",
        usage(),
    ]
    for command in app.registered_commands:
        blocks += [f"## `{command.name}`", usage(command.name)]
    return "\n\n".join(blocks) + "\n"


def _signature(name, function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature([each for each in parameters if each.name != 'self'])}"


def _prose(member):
    return re.sub(r"^:param (\w+):", r"- `\1`:", inspect.cleandoc(member.__doc__ or ""), flags=re.MULTILINE)


def _entry(name, member):
    is_class = inspect.isclass(member)
    is_given_out = name in ("Release", "ResumableLoader")  # Users get these, and do not make them.
    call = vars(member).get("__init__") if is_class else member
    blocks = [f"### `{name}`", f"`{_signature(name, call)}`" if call and not is_given_out else "", _prose(member)]
    lines = []
    for attribute, value in vars(member).items() if is_given_out else ():
        if not attribute.startswith("_"):
            shown = _signature(attribute, value) if callable(value) else attribute
            lines.append(f"- `{shown}`" + (f": {_prose(value)}" if value.__doc__ else ""))
    return [*blocks, "\n".join(lines)]


def python_page():
    blocks = ["# Python reference", NOTICE, "These names are public. Every other module is internal and may change."]
    for module in map(importlib.import_module, PUBLIC_MODULES):
        blocks.append(f"## `{module.__name__}`")
        if module.__name__.endswith("operators"):
            shared = _entry("Operator", StepOperator)[1:]
            fields = ", ".join(f"`{name}`" for name in StepOperator.template_fields)
            blocks += [f"Every operator takes these arguments. {fields} are templated.", *shared]
        for name in module.__all__:
            blocks += _entry(name, getattr(module, name))
    return "\n\n".join(filter(None, blocks)) + "\n"


PAGES = {
    "docs/spec.md": spec_page,
    "docs/commands.md": commands_page,
    "docs/python.md": python_page,
    "prep_ops/spec/schema.json": lambda: json.dumps(Spec.model_json_schema(), indent=2) + "\n",
}

if __name__ == "__main__":
    for path, write in PAGES.items():
        (ROOT / path).write_text(write())
