#!/opt/thumbtrio/bin/python -P
"""The image's first process.

The kernel drops a signal that PID 1 has no handler for, so one is set before the slow imports.
"""

import os
import signal
import sys

ONE_OFF_COMMANDS = {"sync", "status", "backfill", "queue", "dlq", "events"}


def stop_before_start(number: int, _: object) -> None:
    """A service that was told to stop has succeeded. A one-off command has not."""
    os._exit(128 + number if ONE_OFF_COMMANDS & {*sys.argv[1:2]} else 0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, stop_before_start)

    from thumbtrio.cli.omniverse.container import main

    main()
