"""Turns a settings class into a command's flags."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from thumbtrio.cli.process import reporting_errors
from thumbtrio.core.settings import Setting, boolean, declared, load

Callback = Callable[..., Any]


def with_settings(settings_class: type) -> Callable[[Callback], Callback]:
    """Give a click command a flag for each setting, and the loaded class as its first argument.

    A UsageError from loading or from the command exits 2; a ServiceError exits 1.
    """
    flagged = {wanted.flag: wanted for wanted in declared(settings_class) if wanted.flag}

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def command(**parameters: Any) -> Any:
            flags = {flag: parameters.pop(_parameter(flag)) for flag in flagged}
            _warn_of_repeats(flags, flagged)
            with reporting_errors():
                return callback(load(settings_class, flags, os.environ), **parameters)

        command.settings_class = settings_class  # type: ignore[attr-defined]  # For the manual.
        for flag, wanted in reversed(flagged.items()):
            _option(flag, wanted)(command)
        return command

    return decorate


def _warn_of_repeats(flags: Mapping[str, Sequence[str]], flagged: Mapping[str, Setting]) -> None:
    """Scripts override a flag by giving it again, so that is no error. A value may be a secret."""
    for flag, texts in flags.items():
        if len({*texts}) > 1 and not flagged[flag].repeated:
            click.echo(f"warning: {flag} takes one value, so only the last counts", err=True)


def _parameter(flag: str) -> str:
    return "setting" + flag.replace("-", "_")


def _option(flag: str, wanted: Setting) -> Callable[[Callback], Callback]:
    notes = [f"default: {wanted.default}"] if wanted.default else []
    notes += [f"env: {wanted.variable}"] if wanted.variable else []
    shape: dict[str, Any] = {"metavar": "VALUE"}
    if wanted.parse is boolean:
        # A switch takes no value; a variable's flag may, since its default can be true.
        shape = {"is_flag": not wanted.variable, "flag_value": "true", "metavar": "[BOOL]"}
    return click.option(
        flag,
        _parameter(flag),
        multiple=True,
        help=wanted.meaning + (f" [{'; '.join(notes)}]" if notes else ""),
        **shape,
    )
