"""Running the manual's notebook."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.project import ROOT


def require_the_notebook_to_work(python, folder, **environment):
    """With the kernel of that Python."""
    folder.mkdir(exist_ok=True)
    path, tools = Path(shutil.copy(ROOT / "docs/from-a-data-frame.ipynb", folder)), Path(python).parent
    environment |= {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "IPYTHONDIR": str(folder / ".ipython")}
    environment |= {"JUPYTER_DATA_DIR": str(folder / ".jupyter")}
    subprocess.run(
        [tools / "jupyter-execute", "--inplace", path],
        cwd=folder,
        env=os.environ | environment,
        check=True,
        timeout=300,
    )

    outputs = [each for cell in json.loads(path.read_text())["cells"] for each in cell.get("outputs", ())]
    shown = "\n".join("".join(value) for each in outputs for value in each.get("data", {}).values())
    for words in (
        "select: 24/24 done",
        "18 kept + 6 dropped",
        "'measured': 0",
        "'visible', 'pictures': 6",
        "[4, 3, 64, 64]",
    ):
        assert words in shown, shown[:3000]
    assert shown.count("<img src=") == 8
