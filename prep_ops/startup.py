"""Start-up for processes that run only our steps: the command line, and a task's child."""

import os
import sys


class _NoPandas:
    """pyarrow imports pandas on first use if it can. No step needs it, and it takes a third of a second."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("prep-ops does not load pandas", name=name)


def prepare_own_process() -> None:
    sys.meta_path.insert(0, _NoPandas())  # type: ignore[arg-type]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
