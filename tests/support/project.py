"""A user's folder: a spec, a store, and the command line."""

import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import typer.testing
import yaml
from typer.testing import CliRunner

import prep_ops
from prep_ops.cli.app import app
from prep_ops.corpus.history import open_corpus
from prep_ops.curation.fates import screen_rows
from prep_ops.fetch.inputs.inputs import open_inputs
from prep_ops.sources.registry import open_source
from prep_ops.spec.loading import load_spec
from prep_ops.steps.plan.options import Options
from prep_ops.steps.plan.planner import open_planner
from prep_ops.store.opening import open_store
from prep_ops.store.repository import Repository
from tests.support.pictures import jpeg

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "prep_ops"]
# The runner would make every command anew for each call, which takes a tenth as long as a small build.
typer.testing._get_command = functools.cache(typer.testing._get_command)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Project:
    def __init__(self, folder, name="cats"):
        self.folder, self.name = Path(folder), name
        self.store = str(self.folder / "store")
        self.spec = self.folder / f"{name}.yaml"
        self._clean_builds = itertools.count()
        self.settings = {
            "name": name,
            "source": {"kind": "urls", "path": "list.tsv"},
            "download": {"allow_private_hosts": True, "retries": 0, "timeout": 20},
            "resized": {"sizes": [16]},
            "shards": True,
        }
        self.configure()

    def configure(self, **settings):
        """`download` is merged, and other keys are replaced."""
        settings["download"] = self.settings["download"] | settings.get("download", {})
        self.settings |= settings
        self.write(self.spec.name, yaml.safe_dump(self.settings))
        return self

    def write(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    def write_list(self, rows, name="list.tsv"):
        return self.write(name, "url\tcaption\n" + "".join(f"{url}\t{text}\n" for url, text in rows))

    def serve(self, site, numbers, name="list.tsv"):
        rows = [(site.add(f"/{number}.jpg", jpeg(number)), f"picture {number}") for number in numbers]
        self.write_list(rows, name)
        return rows

    def run(self, *arguments, status=0, store=None):
        result = CliRunner().invoke(
            app, list(map(str, arguments)), env={"PREP_OPS_STORE": store or self.store}, catch_exceptions=False
        )
        assert result.exit_code in (status if isinstance(status, tuple) else [status]), result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def build(self, *flags, **options):
        return self.json("build", self.spec, "--workers", 1, *flags, **options)

    def start_build(self, *flags, **options):
        command = [*COMMAND, "build", str(self.spec), "--store", self.store, "--json", *flags]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def clean_digest(self, *flags):
        return self.build("--force", *flags, store=str(self.folder / f"clean-{next(self._clean_builds)}"))[
            "content_digest"
        ]

    def release(self, at=None):
        return prep_ops.open_release(f"{self.name}@{at}" if at else self.name, self.store)

    def index(self, at=None):
        return [line for batch in self.release(at).index() for line in batch.to_pylist()]

    def fates(self):
        return [line["fate"] for line in self.index()]

    def images(self, size=None, split="train", at=None):
        contents = self.release(at)._contents
        return [contents.image(line, size) for line in contents.kept_lines(split)]

    @property
    def corpus(self):
        return open_corpus(self.name, self.store)

    def init(self, target):
        """Takes the source that `init` writes, and gives what it said."""
        (written := self.folder / "written.yaml").unlink(missing_ok=True)
        said = self.run("init", target if "://" in target else self.folder / target, "--out", written).stdout
        self.configure(source=yaml.safe_load(written.read_text())["source"])
        return said

    def early_verdicts(self):
        """The rule that drops each row before its download, or None. Nothing is fetched or stored."""
        corpus = Repository(open_store(self.store), self.name)
        with open_planner(corpus, load_spec(self.spec), Options()) as planner:
            screened = screen_rows(planner.draw_up(cuts_parts=False).judging)
            return planner.db.column(f"SELECT row_drop_rule FROM {screened} ORDER BY position")

    def rows(self, **source):
        """What the source gives, without fetching any image. It is left in `source`."""
        if source:
            self.configure(source=source)
        (scratch := self.folder / "listing").mkdir(exist_ok=True)
        with open_inputs(Repository(open_store(self.store), self.name), scratch) as inputs:
            self.source = open_source(load_spec(self.spec).source, inputs)
            return list(self.source.rows())
