"""The items of a HEIF file (ISO/IEC 23008-12), which is what HEIC and AVIF files are.

Any damage raises ValueError. Time and memory stay in proportion to the file's length.
"""

import struct
from collections.abc import Iterator

import attrs

from thumbtrio.rendering.imaging.decoders.base import TRUNCATED

# A grid has at most 65,536 tiles, and its alpha as many. Real files have up to a thousand.
_MAX_ENTRIES = 2**19


class Fields:
    """Reads big-endian fields one after another."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.rest = memoryview(data)

    def take(self, length: int) -> memoryview:
        if not 0 <= length <= len(self.rest):
            raise ValueError("a box is too short for what it holds")
        taken, self.rest = self.rest[:length], self.rest[length:]
        return taken

    def number(self, length: int) -> int:
        return int.from_bytes(self.take(length))

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(">" + layout, self.take(struct.calcsize(">" + layout)))


@attrs.define
class Item:
    kind: bytes
    # Each box's type and content, in the order in which they apply.
    properties: list[tuple[bytes, memoryview]] = attrs.Factory(list)
    # For each type of reference, the items that this one refers to.
    references: dict[bytes, list[int]] = attrs.Factory(dict)
    # Each is a buffer, an offset in it and a length. Checked only if they are read.
    extents: list[tuple[memoryview, int, int]] = attrs.Factory(list)

    def property(self, kind: bytes) -> Fields | None:
        return next((Fields(data) for name, data in self.properties if name == kind), None)

    def data(self) -> bytes:
        if not self.extents:
            raise ValueError("an item has no data in this file")
        if any(start + length > len(whole) for whole, start, length in self.extents):
            raise ValueError(TRUNCATED)
        if sum(length for _, _, length in self.extents) > len(self.extents[0][0]):
            raise ValueError("an item is longer than the file")
        return b"".join(whole[start : start + length] for whole, start, length in self.extents)


class Heif:
    def __init__(self, source: bytes) -> None:
        self._entries = 0
        file = memoryview(source)
        meta = next((data for kind, data in self._boxes(file) if kind == b"meta"), None)
        if meta is None:
            raise ValueError("unsupported HEIF file: it holds no still picture")
        boxes = dict(self._boxes(meta[4:]))
        if missing := {b"pitm", b"iinf", b"iloc", b"iprp"} - boxes.keys():
            raise ValueError(f"it has no {min(missing).decode()} box")
        self.items = dict(self._named(Fields(boxes[b"iinf"])))
        self._locate(Fields(boxes[b"iloc"]), file, boxes.get(b"idat", file[:0]))
        self._describe(boxes[b"iprp"])
        if b"iref" in boxes:
            self._link(Fields(boxes[b"iref"]))
        primary = Fields(boxes[b"pitm"])
        self.primary = primary.number(4 if _version(primary) else 2)

    def __getitem__(self, number: int) -> Item:
        if number not in self.items:
            raise ValueError(f"item {number} is missing")
        return self.items[number]

    def _counting(self, count: int) -> range:
        self._entries += count
        if self._entries > _MAX_ENTRIES:
            raise ValueError("it has too many boxes")
        return range(count)

    def _boxes(self, data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
        fields = Fields(data)
        while len(fields.rest) >= 8:
            self._counting(1)
            size, kind = fields.number(4), bytes(fields.take(4))
            size, header = (fields.number(8), 16) if size == 1 else (size, 8)
            length = size - header if size else len(fields.rest)
            if length > len(fields.rest):
                raise ValueError(TRUNCATED)
            yield kind, fields.take(length)

    def _named(self, fields: Fields) -> Iterator[tuple[int, Item]]:
        fields.take(4 if _version(fields) else 2)
        for kind, data in self._boxes(fields.rest):
            entry = Fields(data)
            if kind == b"infe" and (version := _version(entry)) >= 2:
                number, _protection = entry.unpack("HH" if version == 2 else "IH")
                yield number, Item(bytes(entry.take(4)))

    def _locate(self, fields: Fields, file: memoryview, inline: memoryview) -> None:
        version = _version(fields)
        offset_size, length_size = divmod(fields.number(1), 16)
        base_size, index_size = divmod(fields.number(1), 16)
        number_size = 4 if version == 2 else 2
        for _ in self._counting(fields.number(number_size)):
            item = self.items.get(fields.number(number_size))
            method = fields.number(2) & 15 if version else 0
            other_file, base = fields.number(2), fields.number(base_size)
            whole = inline if method else file
            for _ in self._counting(fields.number(2)):
                fields.take(index_size if version else 0)
                start = base + fields.number(offset_size)
                length = fields.number(length_size) or max(0, len(whole) - start)
                if item and method < 2 and not other_file:
                    item.extents.append((whole, start, length))

    def _describe(self, data: memoryview) -> None:
        boxes = list(self._boxes(data))
        properties = list(self._boxes(dict(boxes).get(b"ipco", data[:0])))
        for fields in (Fields(content) for kind, content in boxes if kind == b"ipma"):
            version, flags = fields.number(1), fields.number(3)
            for _ in self._counting(fields.number(4)):
                item = self.items.get(fields.number(4 if version else 2))
                for _ in self._counting(fields.number(1)):
                    index = fields.number(2) & 0x7FFF if flags & 1 else fields.number(1) & 0x7F
                    if index > len(properties):
                        raise ValueError(f"property {index} is missing")
                    if item and index:
                        item.properties.append(properties[index - 1])

    def _link(self, fields: Fields) -> None:
        size = 4 if _version(fields) else 2
        for kind, data in self._boxes(fields.rest):
            link = Fields(data)
            if item := self.items.get(link.number(size)):
                targets = [link.number(size) for _ in self._counting(link.number(2))]
                item.references.setdefault(kind, []).extend(targets)


def _version(fields: Fields) -> int:
    """Of a full box. Its flags are skipped."""
    return fields.number(4) >> 24
