"""Internal. The `prep-ops` command."""

import signal
import sys


def main() -> None:
    from prep_ops.cli.app import app
    from prep_ops.startup import prepare_own_process

    prepare_own_process()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # Unwind, so that scratch is removed.
    app(prog_name="prep-ops")
