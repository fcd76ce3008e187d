"""`worker`, for Omniverse or for a RabbitMQ fleet, and its health check."""

import os
from collections.abc import Sequence

import click

from thumbtrio.cli.delegating import DelegatingCommand
from thumbtrio.cli.omniverse.probe import PROBE_FLAG, probe_command
from thumbtrio.omniverse.ports import WorkerPort


def _choose(args: Sequence[str]) -> click.Command:
    if PROBE_FLAG in args:
        return probe_command(WorkerPort)
    flags = {arg.partition("=")[0] for arg in args}
    if "--broker" in flags or os.environ.get("THUMBTRIO_BROKER", "").strip():
        from thumbtrio.cli.fleet import worker as fleet_worker

        return fleet_worker
    from thumbtrio.cli.omniverse.worker import command

    return command


worker = DelegatingCommand("worker", _choose)
