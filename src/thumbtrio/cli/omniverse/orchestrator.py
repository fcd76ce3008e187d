"""`serve`."""

import functools

import click

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.omniverse import ORCHESTRATOR
from thumbtrio.omniverse.serve import serve
from thumbtrio.omniverse.settings import ServeSettings
from thumbtrio.telemetry.logs import log_as_json


@click.command("serve")
@with_settings(ServeSettings)
def command(settings: ServeSettings) -> None:
    """Run the Omniverse orchestrator and the Thumbnail API until SIGTERM or SIGINT.

    Variables may be in a .env file. With --probe-ready, exits 0 if the running service is ready.
    """
    log_as_json(settings.telemetry.levels, ORCHESTRATOR)
    run_until_signalled(functools.partial(serve, settings))
