"""The queues' names and filters, kept in memory so that routing reads no table."""

import json
from collections.abc import Iterable
from typing import Self

import attrs

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.filters import Binding, Router


@attrs.define
class Queue:
    id: int
    name: str
    durable: bool
    bindings: frozenset[Binding]
    turn: int = 0  # Which of its consumers is served first next time.


def no_such_queue(name: str) -> ServiceError:
    return ServiceError(Code.NOT_FOUND, f"Queue not found: {name}")


def bindings_text(bindings: Iterable[Binding]) -> str:
    return json.dumps(sorted(bindings))


class Catalog:
    def __init__(self) -> None:
        self.by_id: dict[int, Queue] = {}
        self.by_name: dict[str, Queue] = {}
        self.router = Router()

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[int, str, bool, str]]) -> Self:
        catalog = cls()
        for number, name, durable, text in rows:
            bound = (Binding(kind, tuple(prefix), rest) for kind, prefix, rest in json.loads(text))
            catalog.add(Queue(number, name, durable, frozenset(bound)))
        return catalog

    def named(self, name: str) -> Queue:
        if name not in self.by_name:
            raise no_such_queue(name)
        return self.by_name[name]

    def add(self, queue: Queue) -> None:
        self.by_id[queue.id] = queue
        if queue.name:  # The dead letters have none, so no caller can reach them by name.
            self.by_name[queue.name] = queue
        self.router.bind(queue.id, queue.bindings)

    def rebind(self, queue: Queue, bindings: frozenset[Binding]) -> None:
        self.router.bind(queue.id, bindings - queue.bindings)
        self.router.unbind(queue.id, queue.bindings - bindings)
        queue.bindings = bindings

    def remove(self, queue: Queue) -> None:
        self.router.unbind(queue.id, queue.bindings)
        del self.by_id[queue.id], self.by_name[queue.name]
