"""`worker`, on Omniverse."""

import functools

import click

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.omniverse import WORKER
from thumbtrio.omniverse.settings import WorkerSettings
from thumbtrio.omniverse.worker import work
from thumbtrio.telemetry.logs import log_as_json


@click.command("worker")
@with_settings(WorkerSettings)
def command(settings: WorkerSettings) -> None:
    """Render thumbnails until SIGTERM or SIGINT. There are two forms:

    \b
      thumbtrio worker                       for Omniverse, with the settings below
      thumbtrio worker --broker amqp://...   for a RabbitMQ fleet; add --help for its flags

    Variables may be in a .env file. With --probe-ready, exits 0 if the running worker is ready.
    """
    log_as_json(settings.telemetry.levels, WORKER)
    run_until_signalled(functools.partial(work, settings))
