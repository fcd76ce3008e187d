"""A source that is read in part is read in numbered blocks. No I/O of its own."""

import itertools
from collections import OrderedDict
from collections.abc import Iterable, Iterator

BLOCK_BYTES = 2**16
MAX_REQUEST = 64  # Blocks that are asked for at once.
CACHE_BYTES = 2 * MAX_REQUEST * BLOCK_BYTES
# A decoder may go over a file again, but all its reads together get only this many byte limits.
MAX_PASSES = 4


def count_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def extent(blocks: range, size: int) -> tuple[int, int]:
    """Where they start in a file of that size, and their length."""
    start = blocks.start * BLOCK_BYTES
    return start, min(blocks.stop * BLOCK_BYTES, size) - start


def requests_for(numbers: Iterable[int]) -> Iterator[range]:
    """Ascending numbers, as runs of neighbours that are no longer than MAX_REQUEST."""
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        for start in run[::MAX_REQUEST]:
            yield range(start, min(start + MAX_REQUEST, run[-1] + 1))


class BlockCache:
    """The blocks last used."""

    def __init__(self) -> None:
        self._blocks = OrderedDict[int, bytes]()

    def __getitem__(self, number: int) -> bytes:
        return self._blocks[number]

    def missing(self, blocks: range) -> list[range]:
        """The requests that would bring the absent ones. The others count as used."""
        for number in blocks:
            if number in self._blocks:
                self._blocks.move_to_end(number)
        return list(requests_for(number for number in blocks if number not in self._blocks))

    def put(self, blocks: range, data: bytes) -> None:
        for index, number in enumerate(blocks):
            self._blocks[number] = data[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES]
        while len(self._blocks) * BLOCK_BYTES > CACHE_BYTES:
            self._blocks.popitem(last=False)
