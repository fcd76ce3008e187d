"""`serve`, and its health check."""

from collections.abc import Sequence

import click

from thumbtrio.cli.delegating import DelegatingCommand
from thumbtrio.cli.omniverse.probe import PROBE_FLAG, probe_command
from thumbtrio.omniverse.ports import RestPort


def _choose(args: Sequence[str]) -> click.Command:
    if PROBE_FLAG in args:
        return probe_command(RestPort)
    from thumbtrio.cli.omniverse.orchestrator import command

    return command


serve = DelegatingCommand("serve", _choose)
