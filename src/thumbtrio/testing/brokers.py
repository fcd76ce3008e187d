"""Brokers for a test: one in memory, and one on real ports."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs
import trio
import trio.testing

from thumbtrio.brokers import MeteredBroker
from thumbtrio.brokers.policy import DEFAULT_POLICY, QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.runtime.tasks import ungrouped
from thumbtrio.testing.faults import Faults
from thumbtrio.testing.handlers import ExceptionTypes, HandlerErrors

# On virtual time, short of the day after which a message that nobody handles would expire.
_VIRTUAL_TIMEOUT, _REAL_TIMEOUT = 12 * 3600, 60


@attrs.frozen
class RealBroker:
    grpc: str  # host:port
    http: str  # a URL
    store: MeteredBroker  # What is served, free of faults.


def open_fake_broker(
    policy: QueuePolicy = DEFAULT_POLICY,
) -> AbstractAsyncContextManager[MeteredBroker]:
    """The embedded broker, in memory. It uses no thread and keeps Trio's time."""
    return open_sqlite_broker(None, policy)


@asynccontextmanager
async def open_real_broker(
    policy: QueuePolicy = DEFAULT_POLICY, faults: Faults | None = None
) -> AsyncIterator[RealBroker]:
    """What `thumbtrio broker` serves, on free loopback ports, with `faults` in its store.

    It runs in the caller's Trio loop, so a blocking client needs a thread or a process.
    """
    # Slow to import, and a test on fakes has no use for them.
    from thumbtrio.api.notification import serve_broker
    from thumbtrio.runtime.bridge import open_bridge

    if _on_virtual_time():
        raise RuntimeError("a real broker needs real time: a virtual clock would fire its timeouts")
    with TemporaryDirectory() as folder:
        async with (
            open_bridge() as bridge,
            open_sqlite_broker(Path(folder, "broker.db"), policy, sync_to_disk=False) as store,
            serve_broker(faults.wrap(store) if faults else store, bridge) as served,
        ):
            yield RealBroker(served.grpc, served.http, store)


async def run_until_idle(
    broker: MeteredBroker | RealBroker,
    queue_ids: str | Sequence[str],
    service: Callable[..., Awaitable[object]],
    *args: object,
    patience: float | None = None,
    expected: ExceptionTypes = (),
) -> None:
    """Run `service(*args)` until all in these queues is acknowledged or dead, then cancel it.

    Raises what a handler of `thumbtrio.consume` raised, unless its type is `expected`: a failed
    assert at once, and any other exception if no retry of that delivery succeeds.

    Raises ServiceError if a queue does not exist yet, and trio.TooSlowError after `patience`
    seconds: by default a minute of real time, or 12 hours of virtual time.
    """
    store = broker.store if isinstance(broker, RealBroker) else broker
    queues = [queue_ids] if isinstance(queue_ids, str) else queue_ids
    for queue_id in queues:
        await store.update_queue(queue_id, (), ())  # A missing queue would be idle at once.
    if patience is None:
        patience = _VIRTUAL_TIMEOUT if _on_virtual_time() else _REAL_TIMEOUT
    with trio.move_on_after(patience) as waiting, ungrouped():
        async with trio.open_nursery() as nursery:
            errors = HandlerErrors(expected, stop=nursery.cancel_scope.cancel)
            nursery.start_soon(errors.watch, service, *args)
            await store.wait_backlog(queues, 0)
            nursery.cancel_scope.cancel()
    errors.raise_first()
    if waiting.cancelled_caught:
        raise trio.TooSlowError(f"{', '.join(queues)} still held messages after {patience:g} s")


def _on_virtual_time() -> bool:
    return isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
