"""Omniverse's metadata without its wire, for tests on virtual time."""

from collections import defaultdict

import trio

from thumbtrio.core.addresses import canonical


class MemoryAssociations:
    """As in storage, an entry and the back-reference on its thumbnail are two writes."""

    def __init__(self):
        self.entries, self._back_references = defaultdict(dict), {}

    async def find(self, target):
        await trio.lowlevel.checkpoint()
        return [entry for _, entry in sorted(self.entries[canonical(target)].items())]

    async def add(self, association):
        await trio.lowlevel.checkpoint()
        self.entries[association.target.address][association.key] = association
        await trio.lowlevel.checkpoint()
        self._back_references[association.thumbnail.address] = association

    async def remove(self, associations):
        await trio.lowlevel.checkpoint()
        for entry in associations:
            if self._back_references.get(entry.thumbnail.address) == entry:
                del self._back_references[entry.thumbnail.address]
            self.entries[entry.target.address].pop(entry.key, None)
        return [None] * len(associations)

    async def back_reference(self, thumbnail):
        await trio.lowlevel.checkpoint()
        return self._back_references.get(canonical(thumbnail))
