"""`thumbtrio events`: publish and tail."""

import itertools
import json
import sys
from collections.abc import Sequence
from typing import Any

import attrs
import click

from thumbtrio.cli.operating import notation
from thumbtrio.cli.operating.console import counted, read_input, remark, show
from thumbtrio.cli.operating.target import Target, TargetSettings, operate
from thumbtrio.cli.options import with_settings
from thumbtrio.client.client import Client, PublishError
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.core.settings import integer, setting

_LONGEST_LINE = 4 * 2**20


@attrs.frozen(kw_only=True)
class PublishSettings:
    resource_id: str | None = setting(
        str, "The event's resource id, which filters match.", flag="--resource"
    )
    target: TargetSettings


@attrs.frozen(kw_only=True)
class TailSettings:
    count: int | None = setting(integer(1), "Exit after this many events.", flag="--count")
    target: TargetSettings


@attrs.define
class _LinePublisher:
    """Publishes the lines of stdin as they come. A bad line costs only itself."""

    published: int = 0
    failures: list[dict[str, Any]] = attrs.Factory(list)
    _lines_read: int = 0

    async def run(self, client: Client) -> None:
        unfinished = b""
        while data := await read_input():
            *lines, unfinished = (unfinished + data).split(b"\n")
            await self._publish(client, lines)
            if len(unfinished) > _LONGEST_LINE:
                raise UsageError(
                    f"line {self._lines_read + 1} is over 4 MiB: give one event a line"
                )
        await self._publish(client, [unfinished])

    async def _publish(self, client: Client, lines: Sequence[bytes]) -> None:
        events: dict[int, Event] = {}
        for number, line in enumerate(lines, self._lines_read + 1):
            try:
                if line.strip():
                    events[number] = notation.read_event(notation.json_object(line))
            except ValueError as error:
                self._fail(number, str(error))
        self._lines_read += len(lines)
        errors: dict[int, ServiceError] = {}
        try:
            await client.publish(*events.values())
        except PublishError as failure:
            numbers = {id(event): number for number, event in events.items()}
            errors = {numbers[id(event)]: error for event, error in failure.failures}
        self.published += len(events) - len(errors)
        fatal = next((e for e in errors.values() if e.code is not Code.INVALID_ARGUMENT), None)
        for number, refusal in errors.items():
            self._fail(number, refusal.message, quietly=refusal.code is not Code.INVALID_ARGUMENT)
        if fatal:  # It is not the line's fault, so the lines after it would fare no better.
            raise ServiceError(fatal.code, f"stopped after line {self._lines_read}: {fatal}")

    def _fail(self, number: int, reason: str, *, quietly: bool = False) -> None:
        self.failures.append({"line": number, "reason": reason})
        if not quietly:
            remark(f"line {number}: {reason}")


@click.group()
def events() -> None:
    """Publish or tail events."""


@events.command()
@click.argument("event_type", metavar="[TYPE", required=False)
@click.argument("message", metavar="MESSAGE]", type=notation.json_object, required=False)
@with_settings(PublishSettings)
def publish(settings: PublishSettings, event_type: str | None, message: object) -> None:
    """Publish one event, whose MESSAGE is a JSON object, or one for each line of stdin.

    A line is a JSON object with event_type, message and, if need be, resource_id and occurred_at.
    Exits 1 if any event was not published.
    """
    lines, single = _LinePublisher(), None
    if event_type is not None:
        fields = {"event_type": event_type, "message": message, "resource_id": settings.resource_id}
        try:
            single = notation.read_event(fields)
        except ValueError as error:
            raise UsageError(str(error)) from None
    elif settings.resource_id is not None:
        raise UsageError("--resource goes with TYPE and MESSAGE; a line has its own resource_id")

    async def work(target: Target) -> None:
        try:
            if single:
                await target.client.publish(single)
                lines.published = 1
            else:
                await lines.run(target.client)
        finally:  # However it ended, the operator has to know how far it got.
            result = {"published": lines.published, "failures": lines.failures}
            sentence = f"Published {counted(lines.published, 'event')}."
            click.echo(json.dumps(result) if settings.target.json else sentence)

    operate(settings.target, work)
    sys.exit(1 if lines.failures else 0)


@events.command(epilog=notation.FILTER_HELP)
@click.argument("filters", metavar="FILTER...", type=notation.filter_group, nargs=-1, required=True)
@with_settings(TailSettings)
def tail(settings: TailSettings, filters: Sequence[FilterGroup]) -> None:
    """Print events as they are published, until SIGTERM or SIGINT. No queue loses any by it."""

    def line(event: Event) -> str:
        if settings.target.json:
            return json.dumps(notation.event_fields(event))
        return f"{notation.time_text(event.occurred_at)}  {notation.event_text(event)}"

    async def work(target: Target) -> None:
        async with target.client.subscribe(filters) as live:
            remark(f"Listening at {target.name}.")
            for _ in range(settings.count) if settings.count else itertools.count():
                await show([line(await anext(live))])

    operate(settings.target, work, endless=True)
