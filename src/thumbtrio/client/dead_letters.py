"""A browse of the dead letters that costs none of them its life."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Self, TypeVar

import attrs
import trio

from thumbtrio.brokers import Action, ActionOutcome, Broker, DeadLetter, DeadLetterStream
from thumbtrio.errors import Code, ServiceError
from thumbtrio.tasks import gather

T = TypeVar("T")

_ACTIONS_AT_ONCE = 256
_GLANCES = 4
# Long enough for the rest of a window that is on its way.
_WINDOW_GAP = 0.002


@attrs.frozen
class Manners:
    """How a broker must be treated.

    No broker says that a queue is empty, so `quiet` seconds with nothing are taken to. With
    `costly_looks`, as on NVIDIA's service, each showing of a dead letter spends one of its 21.
    """

    quiet: float
    costly_looks: bool = False


async def unless_quiet(receive: Callable[[], Awaitable[T]], seconds: float) -> T | None:
    """In several short waits, so that a pause of this process does not pass for silence."""
    for _ in range(_GLANCES):
        with trio.move_on_after(seconds / _GLANCES):
            return await receive()
    return None


class DeadLetters:
    """Iterate to see each letter once. Any letter seen can be acted on until the block ends.

    Where looks are costly, a letter that is not acted on keeps its place in the server's window
    (10 letters by default), and iteration ends early when that is full.
    """

    def __init__(self, broker: Broker, stream: DeadLetterStream, manners: Manners) -> None:
        self._broker = broker
        self._stream = stream
        self._manners = manners
        self._in_window: set[int] = set()  # Shown, and not acted on.
        self._replayed: set[Hashable] = set()
        self._origins: dict[str, bool] = {}  # Whether each exists.

    @property
    def may_be_incomplete(self) -> bool:
        """After iteration: whether more letters may be waiting behind those that were shown."""
        return self._manners.costly_looks and bool(self._in_window)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> DeadLetter:
        while letter := await self._receive():
            self._in_window.add(letter.tag)
            # A failed replay comes straight back, and trying on would use up its looks.
            if not self._replayed or _identity(letter) not in self._replayed:
                return letter
        raise StopAsyncIteration

    async def replay(self, *letters: DeadLetter, check_origin: bool = True) -> list[ActionOutcome]:
        """Send letters back to their queues. One whose outcome is not REPLAYED is kept.

        NVIDIA's service loses a letter that is replayed to a deleted queue, so there the queue is
        looked for first. That takes the permission to create queues.
        """
        if not self._manners.costly_looks:
            return await self._act(Action.REPLAY, [letter.tag for letter in letters])
        safe = [one for one in letters if not check_origin or await self._exists(one.queue_id)]
        self._replayed.update(map(_identity, safe))
        tags = [letter.tag for letter in safe]
        outcomes = dict(zip(tags, await self._act(Action.REPLAY, tags), strict=True))
        return [outcomes.get(one.tag, ActionOutcome.ORIGIN_QUEUE_DELETED) for one in letters]

    async def discard(self, *letters: DeadLetter) -> list[ActionOutcome]:
        """Delete letters for good."""
        return await self._act(Action.DISCARD, [letter.tag for letter in letters])

    async def _receive(self) -> DeadLetter | None:
        if self._in_window and not self._manners.costly_looks:
            if len(self._in_window) < _ACTIONS_AT_ONCE:
                with trio.move_on_after(_WINDOW_GAP):
                    return await self._stream.receive()
            await self._act(Action.LEAVE, list(self._in_window))  # Makes way for the next.
        return await unless_quiet(self._stream.receive, self._manners.quiet)

    async def _act(self, action: Action, tags: Sequence[int]) -> list[ActionOutcome]:
        act, outcomes = partial(self._stream.act, action=action), []
        for start in range(0, len(tags), _ACTIONS_AT_ONCE):
            batch = tags[start : start + _ACTIONS_AT_ONCE]
            self._in_window.difference_update(batch)
            outcomes += await gather(act, batch)
        return outcomes

    async def _exists(self, queue_id: str) -> bool:
        if queue_id not in self._origins:
            try:
                await self._broker.update_queue(queue_id, (), ())  # Changes nothing.
                self._origins[queue_id] = True
            except ServiceError as error:
                if error.code is not Code.NOT_FOUND:
                    reason = f"cannot tell whether queue {queue_id} still exists: {error}"
                    raise ServiceError(error.code, reason) from None
                self._origins[queue_id] = False
        return self._origins[queue_id]


def _identity(letter: DeadLetter) -> Hashable:
    """Recognises a letter under a new tag. The service stamps each event to the microsecond."""
    return letter.queue_id, *((event.published_at, event.resource_id) for event in letter.events)


@asynccontextmanager
async def open_dead_letters(broker: Broker, manners: Manners) -> AsyncIterator[DeadLetters]:
    async with broker.dead_letters() as stream:
        yield DeadLetters(broker, stream, manners)
