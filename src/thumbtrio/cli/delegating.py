"""What `serve`, `worker` and `backfill` do before their flags are parsed."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from thumbtrio.cli.omniverse.environment import load_env_file
from thumbtrio.cli.process import reporting_errors


class DelegatingCommand(click.Command):
    """Reads `.env`, then hands all arguments to the command that `choose` picks and imports."""

    def __init__(self, name: str, choose: Callable[[Sequence[str]], click.Command]) -> None:
        super().__init__(name)
        self._choose = choose

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        with reporting_errors():
            load_env_file()
        return self._choose(args).make_context(info_name, args, parent, **extra)
