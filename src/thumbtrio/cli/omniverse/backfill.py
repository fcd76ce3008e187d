"""`backfill`."""

import logging
import sys
from collections.abc import Sequence

import click
import trio

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.cli.summary import print_summary
from thumbtrio.core.logs import log_to_terminal
from thumbtrio.mirror.results import FailedSource
from thumbtrio.omniverse.backfill import backfill
from thumbtrio.omniverse.settings import BackfillSettings
from thumbtrio.pipeline.backfill import Backfill


@click.command("backfill")
@click.argument("folders", nargs=-1)
@with_settings(BackfillSettings)
def command(settings: BackfillSettings, folders: Sequence[str]) -> None:
    """Have the workers make what is missing below FOLDERS, or below every prefix.

    It takes the environment of `serve`, and also removes the thumbnails of deleted files. Stop it
    at any time: a second run queues only what is still missing. Exits 0 if all is in order.
    """

    def report(done: Backfill) -> None:
        failures = [FailedSource(*failure) for failure in sorted(done.failures.items())]
        print_summary(done.counts, failures, as_json=settings.json)

    async def main(shutdown: trio.Event) -> bool:
        in_order = await backfill(settings, folders, shutdown, report)
        if shutdown.is_set():
            click.echo("Interrupted: run again to finish.", err=True)
        return in_order

    log_to_terminal(logging.INFO)
    sys.exit(0 if run_until_signalled(main) else 1)
