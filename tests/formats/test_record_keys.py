"""The names that records get. A changed name makes every store redo that work, so `record-keys.json` pins them.

It was written by commit a0eb38c. Never write it again: raise the revision of a stage, rule or source in its place.
"""

import json
import os
import shutil
from pathlib import Path

import yaml

from prep_ops.spec.sources import FolderSource, UrlsSource
from tests.support.pictures import png

HERE = Path(__file__).parent
_STEPS = ("listing", "pack", "convert", "lmdb", "select", "shard")


def _records(project):
    root = Path(project.store, "cats/records")
    return {step: {path.stem for path in (root / step).glob("*.json")} for step in _STEPS}


def _new_keys(project, steps, *flags, status=0):
    before = _records(project)
    result = project.build(*flags, status=status)
    keys = {step: sorted(names - before[step]) for step, names in _records(project).items() if step in steps}
    if result["release"]:
        manifest = json.loads(Path(project.store, f"cats/releases/{result['release']}.json").read_text())
        keys |= {name: manifest[name] for name in ("content_digest", "output_digest")}
    return keys


def record_keys(project):
    """The stored ledgers hold the only clock readings that keys depend on, so each case starts from them."""
    shutil.unpack_archive(HERE / "format-1.zip", project.folder)
    project.settings = yaml.safe_load((project.folder / "offline.yaml").read_text())
    project.write("exclude.txt", "http://127.0.0.1:46683/2\n")
    changes = {
        "other outputs": {"lmdb": {"sizes": [8, 12], "shape": "pad"}, "shards": {"max_rows": 2}},
        "other decoding": {"images": {"to_srgb": True}, "lmdb": None},
        "rules": {"filters": {"min_side": 8, "max_text_length": 50}, "exclude": ["exclude.txt"], "splits": None},
    }
    keys = {
        name: _new_keys(project.configure(**change), _STEPS, "--date", "2026-05-02", "--force")
        for name, change in changes.items()
    }
    # Refused as a private host, before any connection is made.
    project.write_list([("http://127.0.0.1:1/new.jpg", "new")])
    project.configure(
        source={"kind": "urls", "path": "list.tsv"}, offline=False, download={"allow_private_hosts": False}
    )
    keys["a list"] = _new_keys(project, ("listing", "pack"), status=1)
    for name in ("train/cat/a.png", "val/dog/b.png"):
        os.utime(project.write(f"in/{name}", png(1).ljust(9000, b"\0")), ns=(10**18, 10**18))
    project.configure(source={"kind": "folder", "path": "in"})
    keys["a folder"] = _new_keys(project, ("listing", "pack"), status=1)
    return keys


def test_record_keys_are_those_of_the_first_release_but_for_raised_revisions(project, monkeypatch):
    for corrected in (UrlsSource, FolderSource):
        monkeypatch.setattr(corrected, "_revision", 1)

    assert record_keys(project) == json.loads((HERE / "record-keys.json").read_text())
