"""Results on stdout, and remarks and questions on stderr. No text can drive the terminal."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

import attrs
import click
import trio

from thumbtrio.cli.operating.target import TargetSettings
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.logs import printable
from thumbtrio.core.settings import boolean, setting

_STDIN = 0


@attrs.frozen(kw_only=True)
class CarefulSettings:
    """For a command that may destroy something."""

    yes: bool = setting(boolean, "Go ahead without asking.", default="false", flag="--yes")
    target: TargetSettings


async def show(lines: Iterable[str]) -> None:
    """From a thread, so that a pager that has stopped reading does not cost us our stream."""
    if text := "\n".join(map(printable, lines)):
        await trio.to_thread.run_sync(click.echo, text)


async def report(settings: TargetSettings, result: Mapping[str, object], sentence: str) -> None:
    await show([json.dumps(result) if settings.json else sentence])


def remark(text: str) -> None:
    click.echo(printable(text), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


async def confirm(settings: CarefulSettings, question: str) -> None:
    """Returns only with the operator's consent."""
    if settings.yes:
        return
    click.echo(f"{printable(question)} [y/N] ", err=True, nl=False)
    answer = await read_input()
    if not (answer and os.isatty(_STDIN)):
        remark("")  # No terminal has echoed a line's end.
    if not answer:
        raise UsageError("there was no answer, so nothing was done; --yes skips the question")
    if answer.split(b"\n")[0].strip().lower() not in (b"y", b"yes"):
        raise ServiceError(Code.CANCELLED, "declined, so nothing was done")


async def read_input() -> bytes:
    """What stdin has ready, or nothing at its end. Unlike a thread's read, it can be cancelled."""
    with suppress(OSError):  # A file cannot be waited for, and need not be.
        await trio.lowlevel.wait_readable(_STDIN)
    try:
        return os.read(_STDIN, 2**18)
    except OSError as error:
        raise UsageError(f"cannot read standard input: {error.strerror}") from None
