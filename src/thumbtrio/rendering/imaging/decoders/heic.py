"""HEIC, and AVIF in HDR. Each tile is shrunk as it is decoded, so the whole is never held."""

import math
from collections.abc import Iterator

import av
from av.video.codeccontext import VideoCodecContext
from PIL import Image

from thumbtrio.rendering.imaging.decoders import frames
from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.imaging.decoders.frames import Colours, Converter
from thumbtrio.rendering.imaging.decoders.heif_boxes import Heif, Item
from thumbtrio.rendering.imaging.decoders.heif_layout import Layout
from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.picture import Picture

# For each type of item: FFmpeg's decoder, and the property that configures it.
_CODECS = {b"hvc1": ("hevc", b"hvcC"), b"av01": ("libdav1d", b"av1C")}
# Three 16-bit planes, and the codec's tables.
_FRAME_BYTES_PER_PIXEL = 8
# From this reduction on, the edges of blocks are averaged away, so they need no smoothing.
_UNFILTERED_REDUCTION = 4
_ALPHA = Colours(frames.UNSPECIFIED, frames.UNSPECIFIED, frames.BT_601_MATRIX, is_full_range=True)


def open_decoder(source: bytes) -> Decoder:
    return _Heic(source)


class _Heic(Decoder):
    """Its boxes say which way is up, so the EXIF orientation must not be applied."""

    mode = "RGB"

    def __init__(self, source: bytes) -> None:
        file = Heif(source)
        self._layout = layout = Layout(file, file.primary)
        self._alpha = layout.alpha()
        self.size, self.orientation = layout.size, layout.orientation
        self.has_alpha = bool(self._alpha)
        self._layouts = [layout, self._alpha[0]] if self._alpha else [layout]
        for kind in {tile.kind for each in self._layouts for tile in each.tiles} - _CODECS.keys():
            raise ValueError(f"unsupported HEIF picture of type {kind.decode('latin-1')!a}")

    def reduction(self, shrink: float) -> int:
        # Averaging colour apart from alpha would let hidden colours bleed.
        most = 1 if self.has_alpha else max(1, int(shrink / frames.LEFT_TO_LANCZOS))
        layout = self._layout
        if len(layout.tiles) == 1:
            return most
        # No averaged pixel may straddle two tiles, or the edge of the crop.
        common = math.gcd(*layout.tile_size, layout.left, layout.top)
        return next(factor for factor in range(min(most, 256), 0, -1) if common % factor == 0)

    def memory(self, shrink: float) -> int:
        reduction = self.reduction(shrink)
        tile = max(math.prod(layout.tile_size) for layout in self._layouts)
        converted = tile // reduction**2 if len(self._layout.tiles) == 1 else tile
        stored = sum(math.prod(layout.stored) for layout in self._layouts) // reduction**2
        has_copies = self.has_alpha or self._layout.size != self._layout.stored
        decoding = tile * _FRAME_BYTES_PER_PIXEL + converted * frames.CONVERTED_BYTES_PER_PIXEL
        return super().memory(shrink) + decoding + 4 * stored * has_copies

    def decode(self, shrink: float) -> Picture:
        layout, reduction = self._layout, self.reduction(shrink)
        with frames.as_damage():
            if len(layout.tiles) == 1 and reduction > 1:
                return self._picture(self._scaled(reduction))
            image = self._assembled(layout, reduction)
            if self._alpha:
                alpha, is_premultiplied = self._alpha
                image.putalpha(self._assembled(alpha, 1).getchannel(0).resize(image.size))
                if is_premultiplied:
                    image = Image.merge("RGBa", image.split()).convert("RGBA")
        left, top = layout.left // reduction, layout.top // reduction
        width, height = _reduced(layout.size, reduction)
        if (width, height) != image.size:
            image = image.crop((left, top, left + width, top + height))
        return self._picture(image, (layout.size[0] / reduction, layout.size[1] / reduction))

    def _scaled(self, reduction: int) -> Image.Image:
        layout = self._layout
        [(_, _, frame)] = _decoded(layout, reduction)
        _crop(frame, layout.left, layout.top, self.size)
        return Converter().image(frame, self._colours(frame), _reduced(self.size, reduction))

    def _assembled(self, layout: Layout, reduction: int) -> Image.Image:
        image, converter = Image.new("RGB", _reduced(layout.stored, reduction), None), Converter()
        colours = None if layout is self._layout else _ALPHA
        for left, top, frame in _decoded(layout, reduction):
            colours = colours or self._colours(frame)
            width = min(layout.tile_size[0], layout.stored[0] - left)
            height = min(layout.tile_size[1], layout.stored[1] - top)
            # Padding must not bleed into the edge. Chroma comes in pairs of pixels.
            size = min(frame.width, width + width % 2), min(frame.height, height + height % 2)
            _crop(frame, 0, 0, size)
            if any(side % reduction for side in (width, height, *size)):
                tile = converter.image(frame, colours, size)
                tile = tile.reduce(reduction, (0, 0, width, height))
            else:
                tile = converter.image(frame, colours, _reduced(size, reduction))
            image.paste(tile, (left // reduction, top // reduction))
        return image

    def _colours(self, frame: av.VideoFrame) -> Colours:
        """The boxes outrank the coded stream, where they say anything. Also sets `profile`."""
        colours = Colours.of(frame)
        if nclx := self._layout.nclx:
            coded = colours.primaries, colours.transfer, colours.matrix
            primaries, transfer, matrix = (
                fallback if named == frames.UNSPECIFIED else named
                for named, fallback in zip(nclx[:3], coded, strict=True)
            )
            colours = Colours(primaries, transfer, matrix, nclx.is_full_range)
        self.profile = colours.profile(self._layout.profile)
        return colours


def _decoded(layout: Layout, reduction: int) -> Iterator[tuple[int, int, av.VideoFrame]]:
    """The left, top and pixels of each tile that is within the picture."""
    codec = last_setup = None
    across, down = layout.tile_size
    for index, tile in enumerate(layout.tiles):
        left, top = index % layout.columns * across, index // layout.columns * down
        if left >= layout.stored[0] or top >= layout.stored[1]:
            continue
        setup = _setup(tile)
        if not codec or setup != last_setup:
            codec, last_setup = _open_codec(*setup, layout.tile_size, reduction), setup
        decoded = frames.decode_alone(codec, [av.Packet(tile.data())], layout.tile_size)
        if not decoded or decoded[0].is_corrupt:
            raise ValueError("a tile cannot be decoded")
        if decoded[0].width < across or decoded[0].height < down:
            raise ValueError("a tile is smaller than it claims")
        yield left, top, decoded[0]


def _setup(tile: Item) -> tuple[str, bytes]:
    name, box = _CODECS[tile.kind]
    if not (configuration := tile.property(box)):
        raise ValueError(f"it has no {box.decode()} box")
    return name, bytes(configuration.rest)


def _open_codec(name: str, configuration: bytes, size: Size, reduction: int) -> VideoCodecContext:
    codec = av.CodecContext.create(name, "r")
    assert isinstance(codec, VideoCodecContext)
    codec.extradata = configuration
    skipped = "all" if reduction >= _UNFILTERED_REDUCTION else "default"
    frames.prepare(codec, size, err_detect="explode", skip_loop_filter=skipped)
    return codec


def _crop(frame: av.VideoFrame, left: int, top: int, size: Size) -> None:
    frame.crop_left, frame.crop_right = left, frame.width - left - size[0]
    frame.crop_top, frame.crop_bottom = top, frame.height - top - size[1]
    frame.apply_cropping(unaligned=True)


def _reduced(size: Size, reduction: int) -> Size:
    return math.ceil(size[0] / reduction), math.ceil(size[1] / reduction)
