"""`worker --broker`."""

import logging

import click
import trio

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.cli.terminal import start_logging
from thumbtrio.mirror.fleet import run_worker
from thumbtrio.mirror.locations import locate
from thumbtrio.mirror.mirror import open_storages
from thumbtrio.mirror.settings import FleetWorkerSettings


@click.command()
@with_settings(FleetWorkerSettings)
def worker(settings: FleetWorkerSettings) -> None:
    """Render thumbnails for a RabbitMQ fleet, until SIGTERM or SIGINT."""
    locations = locate(settings.storage, settings.out)

    async def main(shutdown: trio.Event) -> None:
        async with open_storages(locations) as storages:
            await run_worker(storages, settings, shutdown)

    start_logging(settings.storage, logging.DEBUG if settings.work.verbose else logging.INFO)
    run_until_signalled(main)
