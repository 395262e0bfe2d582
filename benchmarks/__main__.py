import argparse
import importlib
import json
import os
import shutil
from pathlib import Path

from benchmarks.bench import Bench

CASES = {
    "lmdb-web": "resize:web",
    "lmdb-large": "resize:large",
    "https": "download:https",
    "http": "download:http",
    "shards": "shards:shards",
    "refresh": "refresh:refresh_and_dag",
    "loader": "loader:loader",
    "disk": "disk:disk",
    "streaming": "streaming:streaming",
    "new-list": "planning:new_list",
    "append": "planning:append",
    "huge": "shares:huge",
    "long-rows": "planning:long_rows",
    "quiet-dag": "quiet:dag",
    "union": "scale:union",
    "million": "scale:tiny_images",
    "parts": "parts:many_parts",
    "open": "scale:opening",
    "browser": "browser:pages",
    "copies": "copies:found",
    "copies-varied": "copies:found_among_varied",
    "copies-cost": "copies:cost",
    "copies-search": "search:search",
    "meaning": "meaning:million_vectors",
    "limits": "limits:limits",
    "models": "models:on_the_cpu",
    "models-gpu": "models:on_a_gpu",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Measure prep-ops beside its peers.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all when left out")
    parser.add_argument("--photos", type=Path, help="a folder with real photographs in web/ and large/, and varied/")
    parser.add_argument("--peers", type=Path, help="a folder with the scripts that prep-ops replaces")
    parser.add_argument("--img2dataset", type=Path, help="its command, in an environment of its own")
    parser.add_argument("--runs", type=int, default=3, help="runs of each side, of which the median counts")
    parser.add_argument("--share", type=float, default=1, help="a share of the full sizes, for a quick look")
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="for inputs and outputs; about 30 GB")
    options = vars(parser.parse_args())
    if unknown := set(cases := options.pop("cases") or list(CASES)) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")

    top = options.pop("folder").absolute()
    os.environ |= {"PREP_OPS_SCRATCH": str(top / "scratch"), "PREP_OPS_CACHE": str(top / "cache")}
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled"}
    os.environ |= {"LITDATA_DISABLE_VERSION_CHECK": "1", "DO_NOT_TRACK": "1"}
    usual = dict(os.environ)
    for case in cases:
        os.environ.clear()
        # Only these two need the network: for models, and for the peers of `copies`.
        os.environ |= usual | ({} if case in ("copies", "models") else {"HF_HUB_OFFLINE": "1", "no_proxy": "*"})
        module, function = CASES[case].split(":")
        shutil.rmtree(folder := top / f"case-{case}", ignore_errors=True)
        folder.mkdir(parents=True)
        figures = getattr(importlib.import_module(f"benchmarks.{module}"), function)(Bench(folder, **options))
        (top / f"{case}.json").write_text(json.dumps(figures, indent=2))
        print(f"{case}:", *(f"  {name}: {value}" for name, value in figures.items()), sep="\n", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
