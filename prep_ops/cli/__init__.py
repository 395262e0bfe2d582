"""Internal. The `prep-ops` command."""

import signal
import sys

from prep_ops.startup import leave, prepare_own_process


def main() -> None:
    prepare_own_process()

    from prep_ops.cli.app import app

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # Unwind, so that leases are released.
    try:
        app(prog_name="prep-ops")
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        leave(ending.code)
