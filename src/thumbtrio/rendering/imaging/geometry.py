"""Which part of a picture a thumbnail shows, and at what size. Arithmetic only."""

import math
from collections.abc import Collection
from typing import NamedTuple, assert_never

import attrs

from thumbtrio.core.specification import MAX_SIDE, Crop, Specification, Transform

Size = tuple[int, int]


class Box(NamedTuple):
    """A part of a picture, in fractions of its sides, so that it holds at any scale."""

    left: float = 0
    top: float = 0
    width: float = 1
    height: float = 1


@attrs.frozen
class Plan:
    """Resize `box` of the upright picture to `size`, and centre that on `canvas`."""

    box: Box
    size: Size
    canvas: Size
    # The canvas is transparent, and the thumbnail has alpha even if none of it shows.
    padded: bool = False
    # The box may slide to wherever the subject is.
    seeks_subject: bool = False

    def shrink(self, source: Size) -> float:
        """Source pixels for each thumbnail pixel, along the side that shrinks least."""
        return min(
            source[0] * self.box.width / self.size[0], source[1] * self.box.height / self.size[1]
        )


# How many halves of the spare width and height lie before the crop.
_HALVES = {
    Crop.TOP_LEFT: (0, 0),
    Crop.TOP: (1, 0),
    Crop.TOP_RIGHT: (2, 0),
    Crop.LEFT: (0, 1),
    Crop.CENTER: (1, 1),
    Crop.RIGHT: (2, 1),
    Crop.BOTTOM_LEFT: (0, 2),
    Crop.BOTTOM: (1, 2),
    Crop.BOTTOM_RIGHT: (2, 2),
    Crop.SMART: (1, 1),
}


def plan_for(source: Size, specification: Specification) -> Plan:
    """`source` is the size of the upright picture."""
    wanted = specification.width, specification.height
    # Integer division throughout: a float factor can leave the matching side one pixel short.
    by_width = wanted[0], max(1, source[1] * wanted[0] // source[0])
    by_height = max(1, source[0] * wanted[1] // source[1]), wanted[1]
    is_wider = source[0] * wanted[1] >= source[1] * wanted[0]
    inside, covering = (by_width, by_height) if is_wider else (by_height, by_width)

    match specification.transform:
        case Transform.THUMBNAIL:
            return _whole(_shrunk_to_fit(source, wanted))
        case Transform.SCALE_BY_WIDTH:
            return _whole(by_width)
        case Transform.SCALE_BY_HEIGHT:
            return _whole(by_height)
        case Transform.FIT if specification.preserve_aspect_ratio:
            return Plan(Box(), inside, wanted, padded=True)
        case Transform.FIT | Transform.RESIZE:
            return _whole(wanted)
        case Transform.SQUARE:
            square = _cropped(source, (min(source), min(source)), Crop.CENTER)
            size = min(wanted), min(wanted)
            return Plan(square.box, size, size)
        case Transform.CROP if not (
            specification.preserve_aspect_ratio or specification.crop is Crop.SMART
        ):
            return _cropped(source, wanted, specification.crop)
        case Transform.CROP | Transform.SCALE_AND_CROP:
            return _cropped(covering, wanted, specification.crop)
        case unknown:
            assert_never(unknown)


def vector_plan_for(nominal: Size, specification: Specification) -> Plan:
    """A drawing loses nothing by being enlarged, so it fills the box."""
    if specification.transform is Transform.THUMBNAIL:
        nominal = nominal[0] * MAX_SIDE, nominal[1] * MAX_SIDE
    return plan_for(nominal, specification)


def canvas_for(plans: Collection[Plan]) -> Size:
    """The smallest size of the whole picture from which no plan enlarges."""
    return (
        max(round(plan.size[0] / plan.box.width) for plan in plans),
        max(round(plan.size[1] / plan.box.height) for plan in plans),
    )


def _whole(size: Size) -> Plan:
    return Plan(Box(), size, size)


def _cropped(scaled: Size, wanted: Size, crop: Crop) -> Plan:
    """Cut `wanted` from the picture as it would be at the size `scaled`."""
    size = min(wanted[0], scaled[0]), min(wanted[1], scaled[1])
    left = (scaled[0] - size[0]) * _HALVES[crop][0] // 2
    top = (scaled[1] - size[1]) * _HALVES[crop][1] // 2
    box = Box(left / scaled[0], top / scaled[1], size[0] / scaled[0], size[1] / scaled[1])
    return Plan(box, size, size, seeks_subject=crop is Crop.SMART and size != scaled)


def _shrunk_to_fit(source: Size, wanted: Size) -> Size:
    """Never enlarges. The free side is rounded to whichever keeps the aspect ratio better."""
    width, height = wanted
    if source[0] <= width and source[1] <= height:
        return source
    aspect = source[0] / source[1]
    if width / height >= aspect:
        return min(_neighbours(height * aspect), key=lambda n: abs(aspect - n / height)), height
    return width, min(_neighbours(width / aspect), key=lambda n: abs(aspect - width / n))


def _neighbours(side: float) -> tuple[int, int]:
    return max(1, math.floor(side)), math.ceil(side)


def turned(size: Size, orientation: int) -> Size:
    """The upright size of a picture that is stored at `size`, or the other way round."""
    return (size[1], size[0]) if orientation >= 5 else size


def as_stored(box: Box, orientation: int) -> Box:
    """Where a box of the upright picture lies among pixels stored in an EXIF orientation."""
    left, top, width, height = box
    if orientation >= 5:
        left, top, width, height = top, left, height, width
    if orientation in (2, 3, 7, 8):
        left = max(0, 1 - left - width)
    if orientation in (3, 4, 6, 7):
        top = max(0, 1 - top - height)
    return Box(left, top, width, height)
