"""`thumbtrio queue`: durable queues."""

import json
from collections.abc import Sequence

import attrs
import click

from thumbtrio.cli.operating.console import CarefulSettings, confirm, counted, report
from thumbtrio.cli.operating.notation import FILTER_HELP, filter_group, repeatable_filter
from thumbtrio.cli.operating.target import Target, TargetSettings, operate
from thumbtrio.cli.options import with_settings
from thumbtrio.core.errors import UsageError
from thumbtrio.core.filters import FilterGroup
from thumbtrio.core.settings import comma_list, setting
from thumbtrio.pipeline.queues import Queues


def _queue_id(text: str) -> str:
    if not (text and text.isprintable()):
        raise ValueError(f"{text!r} cannot be a queue id")
    return text


_takes_queue_id = click.argument("queue_id", type=_queue_id)


@attrs.frozen(kw_only=True)
class UpdateSettings:
    add: tuple[FilterGroup, ...] = setting(
        repeatable_filter, "A filter to add. Repeatable.", flag="--add", repeated=True
    )
    remove: tuple[FilterGroup, ...] = setting(
        repeatable_filter, "A filter to remove. Repeatable.", flag="--remove", repeated=True
    )
    careful: CarefulSettings

    def __attrs_post_init__(self) -> None:
        if not (self.add or self.remove):
            raise UsageError("give a filter to --add or to --remove")


@click.group()
def queue() -> None:
    """Create, update, drain or delete a durable queue."""


@queue.command(epilog=FILTER_HELP)
@_takes_queue_id
@click.argument("filters", metavar="FILTER...", type=filter_group, nargs=-1, required=True)
@with_settings(TargetSettings)
def create(settings: TargetSettings, queue_id: str, filters: Sequence[FilterGroup]) -> None:
    """Create a queue, unless it exists."""

    async def work(target: Target) -> None:
        ensured = await target.client.create_queue(queue_id, filters)
        state = "was created" if ensured.created else "exists already, and keeps its filters"
        await report(settings, attrs.asdict(ensured), f"Queue {ensured.queue_id} {state}.")

    operate(settings, work)


@queue.command(epilog=FILTER_HELP)
@_takes_queue_id
@with_settings(UpdateSettings)
def update(settings: UpdateSettings, queue_id: str) -> None:
    """Add or remove filters. The others stay, and so do queued events."""

    async def work(target: Target) -> None:
        if settings.remove:
            loss = f"Queue {queue_id} at {target.name} will miss what the removed filters took."
            await confirm(settings.careful, f"{loss} Go on?")
        await target.client.update_queue(queue_id, add=settings.add, remove=settings.remove)
        result = {"queue_id": queue_id, "updated": True}
        await report(settings.careful.target, result, f"Queue {queue_id} was updated.")

    operate(settings.careful.target, work)


@queue.command()
@_takes_queue_id
@with_settings(CarefulSettings)
def drain(settings: CarefulSettings, queue_id: str) -> None:
    """Discard the events that are waiting in a queue."""

    async def work(target: Target) -> None:
        await confirm(settings, f"Discard all that waits in queue {queue_id} at {target.name}?")
        count = await target.client.drain_queue(queue_id)
        sentence = f"Discarded {counted(count, 'event')} from queue {queue_id}."
        await report(settings.target, {"queue_id": queue_id, "discarded": count}, sentence)

    operate(settings.target, work)


@queue.command()
@_takes_queue_id
@with_settings(CarefulSettings)
def delete(settings: CarefulSettings, queue_id: str) -> None:
    """Delete a queue, with its events."""

    async def work(target: Target) -> None:
        await confirm(settings, f"Delete queue {queue_id} at {target.name}, with its events?")
        await target.client.delete_queue(queue_id)
        result = {"queue_id": queue_id, "deleted": True}
        await report(settings.target, result, f"Queue {queue_id} was deleted.")

    operate(settings.target, work)


def _prefix_list(text: str) -> tuple[str, ...]:
    if not text.isprintable():
        raise ValueError(f"{text!r} cannot be a prefix")
    return comma_list(text)


@queue.command()
@click.argument("prefixes", metavar="PREFIX...", type=_prefix_list, nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def ids(prefixes: Sequence[Sequence[str]], as_json: bool) -> None:
    """Print the ids of a deployment's storage queue and worker queue.

    The prefixes are those of NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES. For `watch`, give `/`.
    """
    queues = Queues([prefix for listed in prefixes for prefix in listed])
    result = {"storage": queues.storage_id, "worker": queues.worker_id}
    click.echo(json.dumps(result) if as_json else "\n".join(queues.ids))
