"""A broker in one SQLite file, or in memory.

`store` holds the rules of the queues, as SQL. `dispatcher` applies them in shared transactions, and
adds deliveries to each consumer's `in_flight`. `broker` implements the protocol.

One process owns the file and enforces the bounds. Others may join it as secondary processes.
"""

import fcntl
import math
import random
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from pathlib import Path

import trio

from thumbtrio.brokers import MeteredBroker
from thumbtrio.brokers.policy import DEFAULT_POLICY, QueuePolicy
from thumbtrio.brokers.sqlite.broker import SqliteBroker
from thumbtrio.brokers.sqlite.dispatcher import open_dispatcher
from thumbtrio.brokers.sqlite.schema import OWNER, SCHEMA
from thumbtrio.brokers.sqlite.store import Store
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.database import open_database
from thumbtrio.runtime.lifetime import open_lifetime

# How often a process looks for what other processes have done to the file.
_OWNER_POLL_INTERVAL = 1.0
_SECONDARY_POLL_INTERVAL = 0.1


@asynccontextmanager
async def open_sqlite_broker(
    path: Path | None, policy: QueuePolicy = DEFAULT_POLICY, *, sync_to_disk: bool = True
) -> AsyncIterator[MeteredBroker]:
    """Own the file, creating it if need be. A second owner gets FAILED_PRECONDITION.

    With no path the broker is in memory, uses no thread and keeps Trio's time, so the same
    schedule of tasks always gives the same deliveries.
    """
    store = Store(policy, OWNER, time.time if path else trio.current_time)
    with _owning(path) if path else nullcontext():
        poll_interval = _OWNER_POLL_INTERVAL if path else math.inf
        async with _open(path, store, poll_interval, sync_to_disk) as broker:
            yield broker


def join_sqlite_broker(
    path: Path, policy: QueuePolicy = DEFAULT_POLICY
) -> AbstractAsyncContextManager[MeteredBroker]:
    """Open a broker's file as a secondary process, whether or not its owner is running.

    Only the policy's prefetch applies: the owner enforces the other bounds.
    """
    if not path.is_file():
        raise ServiceError(Code.NOT_FOUND, f"there is no broker at {path}")
    process = random.SystemRandom().randrange(1, 2**31)
    return _open(
        path, Store(policy.unbounded(), process, time.time), _SECONDARY_POLL_INTERVAL, True
    )


@asynccontextmanager
async def _open(
    path: Path | None, store: Store, poll_interval: float, sync_to_disk: bool
) -> AsyncIterator[MeteredBroker]:
    async with (
        open_database(path, SCHEMA, sync_to_disk=sync_to_disk) as database,
        open_dispatcher(database, store, poll_interval) as dispatcher,
        open_lifetime("the broker") as lifetime,
    ):
        if store.process == OWNER:
            await dispatcher.run(store.recover)
        yield SqliteBroker(store, dispatcher, lifetime)


@contextmanager
def _owning(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(open(f"{path.resolve()}.lock", "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            taken = isinstance(error, BlockingIOError)
            reason = "in use by another thumbtrio process" if taken else error.strerror
            raise ServiceError(Code.FAILED_PRECONDITION, f"{path}: {reason}") from None
        yield
