"""The order of signals, as a DAG has it."""

import random

import pytest
import yaml

from prep_ops import InputError
from prep_ops.airflow.dags.factory import corpus_dag
from prep_ops.spec.levels import Stage, levels_of
from prep_ops.spec.loading import load_spec
from tests.support.functions import own
from tests.support.project import ROOT


def test_each_level_has_its_tasks_on_its_queue(project):
    settings = yaml.safe_load((ROOT / "docs/examples/text-to-image/t2i.yaml").read_text())
    project.configure(**settings, shards=None, airflow={"model_queue": "gpu", "cpu_queue": "plain"})

    tasks = corpus_dag(project.spec).topological_sort()

    assert " ".join(each.task_id + "*" * (each.queue == "gpu") for each in tasks) == (
        "plan plan_texts measure_texts plan_downloads download convert plan_signals measure plan_models run_models* "
        "plan_signals_2 measure_2 plan_sizes resize plan_models_2 run_models_2* select validate publish confirm"
    )


@pytest.mark.parametrize("seed", range(20))
def test_inputs_come_first_and_only_what_rules_read_comes_before_dedupe(project, seed):
    chance, inputs = random.Random(seed), {}
    for name in "abcdef":
        inputs[name] = [*chance.sample(sorted(inputs), chance.randint(0, min(2, len(inputs))))]
        inputs[name] += chance.sample(["images", "texts"], chance.randint(not inputs[name], 1))
    project.write("own.py", "".join(f"def {name}({', '.join(each)}): ...\n" for name, each in inputs.items()))
    signals = {name: own(name, runs_on=chance.choice(["cpu", "model"])) for name in inputs}
    ruled = chance.sample(sorted(inputs), 2)
    project.configure(signals=signals, filters={"where": {name: f"{name} > 0 AND text != 'a f'" for name in ruled}})

    levels = levels_of(load_spec(project.spec))

    def needs(name):
        return {name}.union(*map(needs, inputs.get(name, ())))

    for name, level in ((name, levels[name]) for name in inputs):
        assert all(levels[each] < level for each in inputs[name] if each in inputs)
        is_ruled = any(name in needs(each) for each in ruled)
        assert level.stage == (Stage.KEPT if not is_ruled else Stage.RULES if "images" in needs(name) else Stage.BEFORE)
        assert ("model" in level.name) == (signals[name]["runs_on"] == "model")


@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ("def a(b): ...\ndef b(images, a): ...", {}, "a circle: (a needs b, which needs a|b needs a, which needs b)"),
        (
            "def a(images): ...\ndef b(images): ...",
            {"edits": [{"blur": "a"}]},
            "a circle: .*(the edited picture,? (which )?needs a|a,? (which )?needs the resized pictures)",
        ),
    ],
)
def test_a_circle_is_refused_by_name(project, code, keys, message):
    project.write("own.py", code)
    project.configure(signals={"a": own("a", size=16), "b": own("b")}, **keys)

    with pytest.raises(InputError, match=message):
        levels_of(load_spec(project.spec))
