"""What programs may rely on. `public-surface.txt` lists it as released; lines may be added to it, and never removed."""

import importlib
import inspect
import json
from pathlib import Path

import typer

from prep_ops.airflow import corpus_dag, corpus_form, corpus_tasks
from prep_ops.browser.app import create_app
from prep_ops.cli.app import app
from prep_ops.spec.model import Spec
from tests.manual.reference import PUBLIC_MODULES
from tests.support.project import ROOT


def _arguments(name, function):
    yield name
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"argument {at}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        yield f"{name}: {place}: {each.replace(annotation=each.empty)}"


def _python():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            member, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(member):
                yield from _arguments(path, member)
                continue
            yield path
            yield from (f"{path}: templated: {field}" for field in getattr(member, "template_fields", ()))
            ours = [kind for kind in member.__mro__ if kind.__module__.startswith("prep_ops")]
            # A base class's arguments can be given only through `**`.
            passes_on = inspect.getfullargspec(member.__init__).varkw
            for attribute, value in (item for kind in ours for item in vars(kind).items()):
                is_made_by_users = attribute == "__init__" and name not in ("Release", "ResumableLoader")
                is_made_by_users &= bool(passes_on) or value is member.__init__
                if inspect.isfunction(value) and (is_made_by_users or not attribute.startswith("_")):
                    yield from _arguments(f"{path}.{attribute}", value)
                elif isinstance(value, property) and not attribute.startswith("_"):
                    yield f"{path}.{attribute}"


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"prep-ops {name}"
        for at, each in enumerate(command.params):
            if each.param_type_name == "argument":
                yield f"prep-ops {name}: argument {at}"
            else:
                yield from (
                    f"prep-ops {name} {flag} = {getattr(each.default, 'value', each.default)}" for flag in each.opts
                )


def _spec_keys(path, field, sections):
    if "$ref" in field:
        field = sections[field["$ref"].rpartition("/")[2]]
    kind = field.get("properties", {}).get("kind", {})
    for prefix in [f"{path}[{name}]" for name in kind.get("enum") or [kind["const"]]] if kind else [path]:
        for key, inner in field.get("properties", {}).items():
            yield f"{prefix}.{key} = {json.dumps(inner.get('default'))}"
            yield from _spec_keys(f"{prefix}.{key}", inner, sections) if key != "kind" else ()
    yield from (f"{path}: {choice}" for choice in field.get("enum") or [field.get("const")] if choice is not None)
    for inner in (*field.get("anyOf", ()), *field.get("oneOf", ()), *filter(None, [field.get("items")])):
        yield from _spec_keys(path, inner, sections)


def _airflow(project):
    from airflow.dag_processing.dagbag import DagBag
    from airflow.sdk import DAG

    project.configure(exports=[{"format": "lmdb", "out": "out"}])
    with DAG("own") as own:
        corpus_tasks(project.spec)
    for dag in (*DagBag(ROOT / "dags").dags.values(), corpus_dag(project.spec), own):
        yield from (f"dag {dag.dag_id}: task {task}" for task in dag.task_ids)
        yield from (f"dag {dag.dag_id}: param {name}" for name in dag.params)
    yield from (f"form: {name} = {param.value}" for name, param in corpus_form().items())
    yield from (f"route {route.path}" for route in create_app(dict, lambda: None, lambda *_: True).routes)


def public_surface(project):
    schema = Spec.model_json_schema()
    return {*_python(), *_commands(), *_spec_keys("spec", schema, schema["$defs"]), *_airflow(project)}


def test_nothing_that_was_released_has_gone(project):
    released = Path(__file__).with_name("public-surface.txt").read_text().splitlines()

    assert sorted(set(released) - public_surface(project)) == []
