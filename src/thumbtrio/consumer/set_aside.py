"""The unsettled deliveries that have failed before, and what each of them is doing."""

import enum
from collections import Counter
from collections.abc import Callable, Hashable

import attrs

from thumbtrio.core.events import Delivery


class State(enum.Enum):
    HELD = enum.auto()  # One of the bounded nacks that are sent when due.
    WAITING = enum.auto()  # For its time, the end of an outage, or a permit.
    RETRYING = enum.auto()


@attrs.define(eq=False)
class Received:
    delivery: Delivery
    key: Hashable
    at: float


class SetAside:
    """`on_change` is told the total."""

    def __init__(self, on_change: Callable[[int], None]) -> None:
        self.counts = Counter[State]()
        self._on_change = on_change
        self._states: dict[Received, State] = {}
        self._idle: dict[Hashable, list[Received]] = {}

    def __len__(self) -> int:
        return len(self._states)

    def duplicate_of(self, received: Received) -> Received | None:
        """Another delivery with the same key, whose next attempt is still to come."""
        return next(iter(self._idle.get(received.key, ())), None)

    def put(self, received: Received, state: State) -> None:
        self._forget(received)
        self._states[received] = state
        self.counts[state] += 1
        if state is not State.RETRYING:
            self._idle.setdefault(received.key, []).append(received)
        self._on_change(len(self))

    def discard(self, received: Received) -> None:
        if received in self._states:
            self._forget(received)
            self._on_change(len(self))

    def _forget(self, received: Received) -> None:
        if state := self._states.pop(received, None):
            self.counts[state] -= 1
            if state is not State.RETRYING:
                self._idle[received.key].remove(received)
                if not self._idle[received.key]:
                    del self._idle[received.key]
