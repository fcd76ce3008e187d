"""How a HEIF item makes a picture: its tiles, crop, orientation and colours."""

from typing import NamedTuple

from thumbtrio.rendering.imaging.decoders.heif_boxes import Fields, Heif, Item
from thumbtrio.rendering.imaging.geometry import Box, Size, as_stored, turned

_ALPHA = b"urn:mpeg:hevc:2015:auxid:1", b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha"
# What an EXIF orientation becomes after a quarter turn anticlockwise, and after a left-right flip.
_TURNED = {1: 8, 8: 3, 3: 6, 6: 1, 2: 5, 5: 4, 4: 7, 7: 2}
_FLIPPED = {1: 2, 2: 1, 3: 4, 4: 3, 5: 6, 6: 5, 7: 8, 8: 7}


class Nclx(NamedTuple):
    primaries: int
    transfer: int
    matrix: int
    is_full_range: bool


class Layout:
    """`left`, `top` and `size` are the part that shows, among the pixels as they are stored."""

    def __init__(self, file: Heif, number: int) -> None:
        self._file, self._number = file, number
        item = file[number]
        properties = item.properties
        if item.kind in (b"iden", b"tmap") and (bases := item.references.get(b"dimg")):
            # The properties of a `tmap` describe its base with a gain map applied, which we do not.
            own = properties if item.kind == b"iden" else []
            item = file[bases[0]]
            properties = item.properties + own
        if item.kind == b"grid":
            self._read_grid(item)
        else:
            self.tiles, self.columns, self.stored = [item], 1, _size_of(item)
        self.tile_size = _size_of(self.tiles[0])

        self.left, self.top, self.size, self.orientation = 0, 0, self.stored, 1
        for kind, data in properties:
            self._transform(kind, Fields(data))
        self.profile: bytes | None = None
        self.nclx: Nclx | None = None
        for kind, data in self.tiles[0].properties + properties:
            if kind == b"colr":
                self._read_colour(Fields(data))

    def alpha(self) -> "tuple[Layout, bool] | None":
        """Its layout, and whether the colours are premultiplied by it."""
        for number, item in self._file.items.items():
            role = item.property(b"auxC")
            is_ours = self._number in item.references.get(b"auxl", ())
            if is_ours and role and bytes(role.rest[4:]).partition(b"\0")[0] in _ALPHA:
                return Layout(self._file, number), b"prem" in self._file[self._number].references
        return None

    def _read_grid(self, grid: Item) -> None:
        fields = Fields(grid.data())
        _version, flags, last_row, last_column = fields.unpack("BBBB")
        width, height = fields.unpack("II" if flags & 1 else "HH")
        rows, self.columns, self.stored = last_row + 1, last_column + 1, (width, height)
        self.tiles = [self._file[number] for number in grid.references.get(b"dimg", ())]
        if len(self.tiles) != rows * self.columns:
            raise ValueError(f"a grid of {self.columns}x{rows} has {len(self.tiles)} tiles")
        across, down = _size_of(self.tiles[0])
        if not (0 < width <= across * self.columns and 0 < height <= down * rows):
            raise ValueError("its tiles do not cover it")

    def _transform(self, kind: bytes, fields: Fields) -> None:
        turns = 0
        if kind == b"clap":
            self._crop(fields)
        elif kind == b"irot":
            turns = fields.number(1) & 3
        elif kind == b"imir":
            self.orientation = _FLIPPED[self.orientation]
            turns = 0 if fields.number(1) & 1 else 2
        for _ in range(turns):
            self.orientation = _TURNED[self.orientation]

    def _crop(self, fields: Fields) -> None:
        """The box holds a size, and how far its centre is from the picture's, as fractions."""
        numbers = fields.unpack("IIIIiIiI")
        if not all(numbers[1::2]):
            raise ValueError("its crop divides by zero")
        width, height, x, y = (a / b for a, b in zip(numbers[::2], numbers[1::2], strict=True))
        across, down = turned(self.size, self.orientation)
        left, width = _span(across, width, x)
        top, height = _span(down, height, y)
        box = Box(left / across, top / down, width / across, height / down)
        box = as_stored(box, self.orientation)
        self.left += round(box.left * self.size[0])
        self.top += round(box.top * self.size[1])
        self.size = turned((width, height), self.orientation)

    def _read_colour(self, fields: Fields) -> None:
        kind = bytes(fields.take(4))
        if kind in (b"prof", b"rICC"):
            self.profile = bytes(fields.rest)
        elif kind == b"nclx":
            primaries, transfer, matrix, flags = fields.unpack("HHHB")
            self.nclx = Nclx(primaries, transfer, matrix, flags >= 128)


def _size_of(item: Item) -> Size:
    extent = item.property(b"ispe")
    _version, width, height = extent.unpack("III") if extent else (0, 0, 0)
    if not width * height:
        raise ValueError("it has no pixels")
    return width, height


def _span(whole: int, length: float, offset: float) -> tuple[int, int]:
    """The start and length of a crop along one side, held within the picture."""
    start = int((whole - length) / 2 + offset + 1e-6)
    start, end = max(0, start), min(whole, start + round(length))
    if start >= end:
        raise ValueError("its crop is empty")
    return start, end - start
