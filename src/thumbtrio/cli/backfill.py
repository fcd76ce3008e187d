"""`backfill`."""

from collections.abc import Sequence

import click

from thumbtrio.cli.delegating import DelegatingCommand


def _choose(_: Sequence[str]) -> click.Command:
    from thumbtrio.cli.omniverse.backfill import command

    return command


backfill = DelegatingCommand("backfill", _choose)
