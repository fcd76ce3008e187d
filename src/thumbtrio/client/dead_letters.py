"""A browse of the dead letters that redelivers each as seldom as it can."""

from collections import deque
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from typing import Self

import trio

from thumbtrio.brokers import Action, ActionOutcome, Broker, DeadLetter, DeadLetterStream
from thumbtrio.client.quirks import WIDE_WINDOW, BrokerQuirks, receive_within
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import utc_now
from thumbtrio.runtime.lifetime import Lifetime, open_lifetime
from thumbtrio.runtime.tasks import gather, open_service_nursery

# Long enough for the rest of a window that is on its way.
_WINDOW_GAP = 0.001


class DeadLetters:
    """Iterate to see each letter once. Any letter seen can be acted on until the block ends.

    Iteration ends at a letter that died after the block began. With `costly_looks`, a letter
    that is not acted on keeps its place in the server's window (10 letters by default), and
    iteration also ends when that is full.
    """

    def __init__(
        self, broker: Broker, stream: DeadLetterStream, quirks: BrokerQuirks, lifetime: Lifetime
    ) -> None:
        self._lifetime = lifetime
        self._broker = broker
        self._stream = stream
        self._quirks = quirks
        # Without an end, a queue that overflows steadily would never let a browse finish.
        self._cutoff = utc_now() + timedelta(seconds=quirks.quiet)
        self._past_cutoff = False
        self._unread: deque[DeadLetter] = deque()
        self._in_window: set[int] = set()  # Received, and not acted on.
        self._replayed: set[Hashable] = set()

    @property
    def may_be_incomplete(self) -> bool:
        """After iteration: whether more letters may be waiting behind those that were shown."""
        return self._past_cutoff or (self._quirks.costly_looks and bool(self._in_window))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> DeadLetter:
        with self._lifetime.call():
            await self._fill()
        if not self._unread:
            raise StopAsyncIteration
        return self._unread.popleft()

    async def next_batch(self) -> list[DeadLetter]:
        """The letters that have arrived, or none at the end. Actions on many share a commit."""
        with self._lifetime.call():
            await self._fill()
        batch, self._unread = list(self._unread), deque()
        return batch

    async def replay(self, *letters: DeadLetter, check_origin: bool = True) -> list[ActionOutcome]:
        """Send letters back to their queues. One whose outcome is not REPLAYED is kept.

        NVIDIA's service loses a letter that is replayed to a deleted queue, so there the queue is
        looked for first. That takes the permission to create queues.
        """
        with self._lifetime.call():
            return await self._replay(letters, check_origin)

    async def _replay(
        self, letters: Sequence[DeadLetter], check_origin: bool
    ) -> list[ActionOutcome]:
        if not self._quirks.costly_looks:
            return await self._act(Action.REPLAY, [letter.tag for letter in letters])
        origins = list({letter.queue_id for letter in letters}) if check_origin else []
        exists = dict(zip(origins, await gather(self._exists, origins), strict=True))
        safe = [letter for letter in letters if exists.get(letter.queue_id, True)]
        self._replayed.update(map(_identity, safe))
        tags = [letter.tag for letter in safe]
        outcomes = dict(zip(tags, await self._act(Action.REPLAY, tags), strict=True))
        return [outcomes.get(one.tag, ActionOutcome.ORIGIN_QUEUE_DELETED) for one in letters]

    async def discard(self, *letters: DeadLetter) -> list[ActionOutcome]:
        """Delete letters for good."""
        with self._lifetime.call():
            return await self._act(Action.DISCARD, [letter.tag for letter in letters])

    async def _fill(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._unread or self._past_cutoff:
            return
        if not self._quirks.costly_looks:
            await self._act(Action.LEAVE, list(self._in_window))  # Frees the prefetch window.
        while len(self._unread) < WIDE_WINDOW and (letter := await self._receive()):
            self._in_window.add(letter.tag)
            if letter.dead_lettered_at > self._cutoff:
                self._past_cutoff = True
                return
            # A failed replay comes straight back, and each repeat would spend a redelivery.
            if not (self._replayed and _identity(letter) in self._replayed):
                self._unread.append(letter)

    async def _receive(self) -> DeadLetter | None:
        if not self._unread:
            return await receive_within(self._stream.receive, self._quirks.quiet)
        with trio.move_on_after(_WINDOW_GAP):
            return await self._stream.receive()
        return None

    async def _act(self, action: Action, tags: Sequence[int]) -> list[ActionOutcome]:
        act, outcomes = partial(self._stream.act, action=action), []
        for start in range(0, len(tags), WIDE_WINDOW):
            batch = tags[start : start + WIDE_WINDOW]
            self._in_window.difference_update(batch)
            outcomes += await gather(act, batch)
        return outcomes

    async def _exists(self, queue_id: str) -> bool:
        try:
            await self._broker.update_queue(queue_id, (), ())  # Changes nothing.
        except ServiceError as error:
            if error.code is Code.NOT_FOUND:
                return False
            reason = f"cannot tell whether queue {queue_id} still exists: {error}"
            raise ServiceError(error.code, reason) from None
        return True


@asynccontextmanager
async def open_dead_letters(
    broker: Broker, quirks: BrokerQuirks, client: Lifetime
) -> AsyncIterator[DeadLetters]:
    """A task of its own holds the stream, so that closing the client can release it."""
    block_ended, released = trio.Event(), trio.Event()

    async def hold(task_status: trio.TaskStatus[DeadLetters]) -> None:
        letters = None
        try:
            with client.call():
                async with broker.dead_letters() as stream, open_lifetime("the browse") as browse:
                    task_status.started(letters := DeadLetters(broker, stream, quirks, browse))
                    await block_ended.wait()
        except trio.ClosedResourceError:
            if letters is None:
                raise
        released.set()

    async with open_service_nursery() as services:
        yield await services.start(hold)
        block_ended.set()
        await released.wait()


def _identity(letter: DeadLetter) -> Hashable:
    """Recognises a letter under a new tag. The service stamps each event to the microsecond."""
    return letter.queue_id, *((event.published_at, event.resource_id) for event in letter.events)
