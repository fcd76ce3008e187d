"""Gathers a watcher's events, and reports each address once it has been left alone for a moment."""

import math
from collections.abc import Callable, Iterable

import attrs
import trio

from thumbtrio.core.addresses import escape_path

# How long to wait for a further event, by the kind of the last one.
FINISHED = 0.02  # Closed, renamed or deleted.
TOUCHED = 0.1  # Created, or given new attributes. No close need follow, as after `ln`.
WRITING = 1.0

_MAX_WAIT = 1.0
_MAX_PENDING = 10_000
# A file that changes again this soon after a report, so many times running, never rests.
_SOON, _RESTLESS = 0.25, 3


@attrs.frozen
class Change:
    """Paths are relative, and a folder's is blank or ends in `/`."""

    path: str
    quiet: float
    renamed_from: str | None = None


@attrs.define
class _Pending:
    earliest: float
    latest: float
    repeats: int
    due: float = 0
    partners: set[str] = attrs.field(factory=set)  # The other halves of its renames.


class Changes:
    def __init__(self, root: str, matters: Callable[[str], bool]) -> None:
        self._root = root
        self._matters = matters
        self._pending: dict[str, _Pending] = {}
        self._reported: dict[str, tuple[float, int]] = {}  # Lately: when, and its repeats.
        self._noted = trio.Event()

    async def receive(self) -> list[str]:
        """The next changed addresses. One that ends in `/` stands for everything below it.

        Both halves of a rename come together. A file that never rests comes once a second.
        """
        await trio.lowlevel.checkpoint()
        while not (ready := self._take_ready()):
            self._noted = trio.Event()
            due = min((pending.due for pending in self._pending.values()), default=math.inf)
            with trio.move_on_at(due):
                await self._noted.wait()
                await trio.sleep(FINISHED)  # Take a burst as one.
        return ready

    def matters(self, path: str) -> bool:
        return not path or self._matters(self._root + escape_path(path))

    def note(self, changes: Iterable[Change]) -> None:
        now = trio.current_time()
        for change in changes:
            paths = [change.renamed_from, change.path]
            halves = [self._address(p) for p in paths if p is not None and self.matters(p)]
            if not halves:
                continue
            entries = [self._entry(address, now) for address in halves]
            due = min(max(now + change.quiet, entries[-1].earliest), entries[-1].latest)
            for entry in entries:
                entry.due = due
                entry.partners.update(halves)
            self._noted.set()

    def _address(self, path: str) -> str:
        """In a flood, one scan of everything stands in for the rest."""
        address = self._root + escape_path(path)
        has_room = len(self._pending) < _MAX_PENDING or address in self._pending
        return address if has_room else self._root

    def _entry(self, address: str, now: float) -> _Pending:
        if address not in self._pending:
            reported, repeats = self._reported.get(address, (-math.inf, 0))
            repeats = repeats + 1 if now - reported < _SOON else 0
            earliest = reported + _MAX_WAIT if repeats >= _RESTLESS else now
            self._pending[address] = _Pending(earliest, now + _MAX_WAIT, repeats)
        return self._pending[address]

    def _take_ready(self) -> list[str]:
        now, ready = trio.current_time(), []
        self._reported = {a: last for a, last in self._reported.items() if now - last[0] < _SOON}
        taking = [address for address, pending in self._pending.items() if pending.due <= now]
        for address in taking:  # It grows as we go.
            if pending := self._pending.pop(address, None):
                ready.append(address)
                self._reported[address] = now, pending.repeats
                taking += pending.partners
        return ready
