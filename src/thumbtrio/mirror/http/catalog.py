"""The name and state of every file, sorted, so that a page costs the same however many. No I/O."""

import heapq
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import attrs
from sortedcontainers import SortedList

from thumbtrio.mirror.settings import STATES

_SEARCHES = 8


@attrs.frozen
class Query:
    """`text` is a substring of the name, both with their case folded."""

    prefix: str = ""
    states: frozenset[str] = frozenset(STATES)
    text: str = ""
    reason: str | None = None

    def matches(self, name: str, state: str, reason: str | None) -> bool:
        return (
            self.text in name.casefold()
            and state in self.states
            and self.reason in (None, reason)
            and name.startswith(self.prefix)
        )


@attrs.frozen
class Selection:
    """The names in some sorted lists that start with `prefix`. Each list has one depth."""

    lists: Sequence[tuple[int, SortedList]]
    prefix: str

    def count(self) -> int:
        return sum(end - start for _, start, end in self._spans())

    def names(self, after: str = "") -> Iterator[str]:
        return heapq.merge(
            *(
                names.islice(max(start, names.bisect_right(after)), end)
                for names, start, end in self._spans()
            )
        )

    def files(self) -> "Selection":
        """Those with no slash after the prefix."""
        depth = self.prefix.count("/")
        return Selection([pair for pair in self.lists if pair[0] == depth], self.prefix)

    def folders(self) -> list[tuple[str, int]]:
        """The others, counted by their path as far as that slash."""
        counts, depth = Counter[str](), self.prefix.count("/")
        deeper = Selection([pair for pair in self.lists if pair[0] > depth], self.prefix)
        for names, start, end in deeper._spans():
            while start < end:
                name = names[start]
                folder = name[: name.index("/", len(self.prefix)) + 1]
                following = _end_of(names, folder)
                counts[folder] += following - start
                start = following
        return sorted(counts.items())

    def _spans(self) -> Iterator[tuple[SortedList, int, int]]:
        for _, names in self.lists:
            yield names, names.bisect_left(self.prefix), _end_of(names, self.prefix)


class Catalog:
    """A search reads every name once. The latest few are then kept up to date, for paging."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(STATES, 0)
        self.problems = Counter[tuple[str, str]]()  # By state and reason.
        self._entries: dict[str, tuple[str, str | None]] = {}
        self._plain = {state: (state, None) for state in STATES}  # Shared, to save memory.
        self._by_state = {state: defaultdict[int, SortedList](SortedList) for state in STATES}
        self._searches: dict[Query, defaultdict[int, SortedList]] = {}

    def get(self, name: str) -> tuple[str, str | None] | None:
        """The state, and the reason for it."""
        return self._entries.get(name)

    def put(self, name: str, state: str, reason: str | None = None) -> None:
        if self._entries.get(name) == (state, reason):
            return
        self.remove(name)
        self._entries[name] = (state, sys.intern(reason)) if reason else self._plain[state]
        self.counts[state] += 1
        if reason:
            self.problems[state, reason] += 1
        for names in self._lists_for(name):
            names.add(name)

    def remove(self, name: str) -> None:
        if name not in self._entries:
            return
        for names in self._lists_for(name):
            names.remove(name)
        state, reason = self._entries.pop(name)
        self.counts[state] -= 1
        if reason:
            self.problems[state, reason] -= 1
            if not self.problems[state, reason]:
                del self.problems[state, reason]

    def select(self, query: Query) -> Selection:
        """Use the result before the catalog changes again."""
        lists = [pair for state in query.states for pair in self._by_state[state].items()]
        if not query.text and query.reason is None:
            return Selection(lists, query.prefix)
        if (found := self._searches.pop(query, None)) is None:
            found = self._search(query, lists)
        self._searches[query] = found
        if len(self._searches) > _SEARCHES:
            del self._searches[next(iter(self._searches))]
        return Selection(list(found.items()), query.prefix)

    def _search(
        self, query: Query, lists: Sequence[tuple[int, SortedList]]
    ) -> defaultdict[int, SortedList]:
        found, text, entries = defaultdict[int, SortedList](SortedList), query.text, self._entries
        for depth, names in lists:
            candidates = names.islice(names.bisect_left(query.prefix), _end_of(names, query.prefix))
            found[depth].update(
                name
                for name in candidates
                if text in name.casefold()
                and (query.reason is None or entries[name][1] == query.reason)
            )
        return found

    def _lists_for(self, name: str) -> list[SortedList]:
        (state, reason), depth = self._entries[name], name.count("/")
        lists = [self._by_state[state][depth]]
        for query, found in self._searches.items():
            if query.matches(name, state, reason):
                lists.append(found[depth])
        return lists


def _end_of(names: SortedList, prefix: str) -> int:
    """The position after the last name that starts with `prefix`."""
    if not (stem := prefix.rstrip(chr(sys.maxunicode))):
        return len(names)
    position: int = names.bisect_left(stem[:-1] + chr(ord(stem[-1]) + 1))
    return position
