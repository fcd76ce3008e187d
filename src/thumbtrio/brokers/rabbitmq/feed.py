"""Reads a queue that another program fills, such as a store with its bucket notifications."""

from collections.abc import Awaitable, Callable, Sequence

from yarl import URL

from thumbtrio.brokers.rabbitmq.attachment import attach
from thumbtrio.brokers.rabbitmq.connection import open_connection
from thumbtrio.runtime.bridge import Bridge
from thumbtrio.runtime.tasks import gather

_AT_ONCE = 32


def queue_in(url: str) -> str:
    """The NAME in `amqp://...?queue=NAME`, or blank."""
    return URL(url).query.get("queue", "")


async def follow_amqp(
    bridge: Bridge, url: str, handle: Callable[[Sequence[bytes]], Awaitable[None]]
) -> None:
    """Acknowledge each message once `handle` has returned. Ends only with an error."""

    async def relay(_: int) -> None:
        while True:
            message = await attachment.receive()
            await handle([message.body])
            await attachment.settle([message.tag])

    async with (
        open_connection(bridge, url) as connection,
        attach(connection, queue_in(url), _AT_ONCE) as attachment,
    ):
        await gather(relay, range(_AT_ONCE))
