"""`backfill`."""

from collections.abc import Sequence

import click

from thumbtrio.cli.omniverse.front import Front


def _choose(_: Sequence[str]) -> click.Command:
    from thumbtrio.cli.omniverse.backfill import command

    return command


backfill = Front("backfill", _choose)
