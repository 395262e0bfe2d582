"""The files of a data set on the Hugging Face Hub, at one commit."""

import json
import re
from typing import NamedTuple
from urllib.parse import quote

from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile, Inputs
from prep_ops.fetch.inputs.staging import Remote
from prep_ops.sources.splits import split_of_folder
from prep_ops.sources.trees.configs import Config, configs_in_card

_CONVERTED = "refs/convert/parquet"
# The Hub's own conversion keeps files as <config>/<split>/. It cuts a long split up, or converts only its start.
_CONVERTED_FOLDER = re.compile(r"([^/]+)/(?:partial-)?([^/]+?)(?:-part\d+)?(?=/)")


class HubFiles(NamedTuple):
    top: str
    files: dict[str, tuple[int, str]]  # The size and hash of each path.
    configs: dict[str, Config]
    inputs: Inputs

    def open(self, path: str) -> InputFile:
        return self.inputs.fixed(f"{self.top}/{quote(path)}", *self.files[path])


def hub_files(dataset: str, inputs: Inputs) -> HubFiles:
    """The description of a data set names its files too, but the Hub cuts that list short."""
    from prep_ops.fetch.http_files import hub_endpoint

    name, _, revision = dataset.partition("@")
    api, revision = f"{hub_endpoint()}/api/datasets/{name}", _CONVERTED if revision == "~parquet" else revision
    try:
        description = json.loads(inputs.signpost(Remote(f"{api}/revision/{quote(revision or 'main', safe='')}")))
        tree = Remote(f"{api}/tree/{description['sha']}?recursive=true", may_change=False, is_paged=True)
        entries = (each for each in map(json.loads, inputs.signpost(tree).splitlines()) if each["type"] == "file")
        files = {each["path"]: (each["size"], (each.get("lfs") or each)["oid"]) for each in entries}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{api}: not the description of a data set; check `source.dataset`") from None
    configs = _converted_configs(files) if revision == _CONVERTED else configs_in_card(description.get("cardData"))
    return HubFiles(f"{hub_endpoint()}/datasets/{name}/resolve/{description['sha']}", files, configs, inputs)


def _converted_configs(paths: dict[str, tuple[int, str]]) -> dict[str, Config]:
    configs: dict[str, Config] = {}
    for folder, config, split in sorted(
        {found.group(0, 1, 2) for found in map(_CONVERTED_FOLDER.match, paths) if found}
    ):
        configs.setdefault(config, Config([])).patterns.append((f"{folder}/*", split_of_folder(split)))
    return configs


def partial_splits(dataset: str | None, paths: list[str]) -> list[str]:
    """A warning for each split of which the Hub has converted only the start."""
    folders = sorted({path.rpartition("/")[0] for path in paths if "/partial-" in path and "@" in (dataset or "")})
    return [
        f"{folder} has only the first 5 GB of its split; leave out the `@` and what follows it to read all of it"
        for folder in folders
    ]
