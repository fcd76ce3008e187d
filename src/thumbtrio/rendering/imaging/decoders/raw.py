"""A camera's raw file, through LibRaw: its preview if that is large enough, else developed."""

import contextlib
import io
import math

import attrs
import rawpy
from PIL import Image

from thumbtrio.rendering.imaging.decoders import jpeg
from thumbtrio.rendering.imaging.decoders.base import Decoder, PillowDecoder
from thumbtrio.rendering.imaging.geometry import Size, turned
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.protocol import Cause, RenderError

# LibRaw's `flip` as an EXIF orientation.
_ORIENTATIONS = 1, 2, 4, 3, 5, 8, 6, 7
# A preview of another shape shows the camera's crop if it is this large, and else has black bars.
_LEAST_CROPPED_PREVIEW = 1000
_SAME_SHAPE = 0.03
_SRGB_GAMMA = 2.4, 12.92


def open_decoder(source: bytes) -> Decoder:
    try:
        return _Raw(source)
    except rawpy.LibRawFileUnsupportedError:
        raise _unsupported() from None
    except rawpy.LibRawError as error:
        raise _plain(error) from None


def _unsupported() -> RenderError:
    return RenderError(Cause.UNSUPPORTED, "not a raw file of a kind that LibRaw reads")


def _plain(error: rawpy.LibRawError) -> Exception:
    if isinstance(error, rawpy.LibRawUnsufficientMemoryError):
        return MemoryError()
    return ValueError("its raw data is truncated or invalid")


class _Raw(Decoder):
    mode = "RGB"

    def __init__(self, source: bytes) -> None:
        self._source = source
        with rawpy.imread(io.BytesIO(source)) as file:
            self._sizes = sizes = file.sizes
            self._preview = preview = _preview(file)
        self.orientation = _ORIENTATIONS[sizes.flip & 7]
        # The part of the sensor's visible area that the camera means to be shown.
        self._corner = (
            sizes.crop_left_margin - sizes.left_margin,
            sizes.crop_top_margin - sizes.top_margin,
        )
        self._area = sizes.crop_width, sizes.crop_height
        spare = sizes.width - self._area[0], sizes.height - self._area[1]
        if not (all(self._area) and all(0 <= self._corner[n] <= spare[n] for n in (0, 1))):
            self._corner, self._area = (0, 0), (sizes.width, sizes.height)
        aspect = sizes.pixel_aspect if 0.2 < sizes.pixel_aspect < 5 else 1
        self.size = round(self._area[0] * max(1, aspect)), round(self._area[1] / min(1, aspect))
        if preview:
            self._match(preview)

    def _match(self, preview: Decoder) -> None:
        # A preview is stored as the sensor lies, unless a program has turned it.
        is_turned = self.orientation >= 5 and _is_shaped(preview.size[::-1], self.size)
        is_turned &= not _is_shaped(preview.size, self.size)
        self._preview_orientation = 1 if is_turned else self.orientation
        self._preview_size = size = turned(preview.size, self.orientation if is_turned else 1)
        if not _is_shaped(size, self.size):
            if max(size) >= _LEAST_CROPPED_PREVIEW:
                self.size = _largest_within(self.size, size)
            else:
                self._preview = None

    def _preview_shrink(self, shrink: float) -> float:
        return shrink * self._preview_size[0] / self.size[0]

    def _usable_preview(self, shrink: float) -> Decoder | None:
        # A "full-size" preview lacks a few pixels at the edges.
        return self._preview if self._preview and self._preview_shrink(shrink) > 0.98 else None

    def reduction(self, shrink: float) -> float:
        # Constant, so that a busy preview is not given up for a development in other colours.
        return 1

    def memory(self, shrink: float) -> int:
        if preview := self._usable_preview(shrink):
            return preview.memory(self._preview_shrink(shrink))
        sensor = self._sizes.raw_width * self._sizes.raw_height
        return (10 if shrink >= 2 else 26) * sensor + len(self._source)

    def decode(self, shrink: float) -> Picture:
        if preview := self._usable_preview(shrink):
            with contextlib.suppress(ValueError):
                picture = preview.decode(self._preview_shrink(shrink))
                return attrs.evolve(picture, orientation=self._preview_orientation)
        try:
            return self._picture(self._developed(is_halved=shrink >= 2))
        except rawpy.LibRawFileUnsupportedError:
            raise _unsupported() from None
        except rawpy.LibRawError as error:
            raise _plain(error) from None

    def _developed(self, *, is_halved: bool) -> Image.Image:
        with rawpy.imread(io.BytesIO(self._source)) as file:
            samples = file.postprocess(
                half_size=is_halved, use_camera_wb=True, user_flip=0, gamma=_SRGB_GAMMA
            )
            image = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples).copy()
        across, down = image.width / self._sizes.width, image.height / self._sizes.height
        area = round(self._area[0] * across), round(self._area[1] * down)
        width, height = area if _is_shaped(area, self.size) else _largest_within(area, self.size)
        left = int(self._corner[0] * across) + (area[0] - width) // 2
        top = int(self._corner[1] * down) + (area[1] - height) // 2
        return image.crop((left, top, left + width, top + height))


def _preview(file: rawpy.RawPy) -> Decoder | None:
    with contextlib.suppress(rawpy.LibRawError, NotImplementedError, ValueError, RenderError):
        data = file.extract_thumb().data
        if isinstance(data, bytes):
            decoder = jpeg.open_decoder(data)
        else:
            image = Image.fromarray(data[..., 0] if data.shape[2] == 1 else data)
            decoder = PillowDecoder(image.copy())
        # One that is far larger than the sensor is not to be believed.
        if 0 < math.prod(decoder.size) <= 4 * file.sizes.raw_width * file.sizes.raw_height:
            return decoder
    return None


def _is_shaped(size: Size, like: Size) -> bool:
    return math.isclose(size[0] * like[1], size[1] * like[0], rel_tol=_SAME_SHAPE)


def _largest_within(size: Size, shape: Size) -> Size:
    scale = min(size[0] / shape[0], size[1] / shape[1])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))
