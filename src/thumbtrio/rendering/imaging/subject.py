"""Where to crop so that the subject stays in view."""

import math

from PIL import Image, ImageChops, ImageFilter

from thumbtrio.rendering.imaging.colour import on_white
from thumbtrio.rendering.imaging.geometry import Box, Size
from thumbtrio.rendering.imaging.picture import Picture

_SURVEY_PIXELS = 128 * 128
# The chroma of skin of every tone (Cb, Cr), after Chai and Ngan, narrowed to leave out greys.
_SKIN = range(85, 122), range(138, 170)


def centre_on_subject(picture: Picture, upright: Size, box: Box) -> Box:
    """Slide `box` along its free side to the most interest. A plain picture keeps it centred."""
    scale = min(1, math.sqrt(_SURVEY_PIXELS / math.prod(upright)))
    width, height = (min(512, math.ceil(side * scale)) for side in upright)
    interest = _interest(on_white(picture.view(Box(), (width, height)).in_srgb()))
    if box.width < 1:
        columns = [sum(interest[x::width]) for x in range(width)]
        return box._replace(left=_best_start(columns, box.width, box.left))
    rows = [sum(interest[y * width : (y + 1) * width]) for y in range(height)]
    return box._replace(top=_best_start(rows, box.height, box.top))


def _interest(image: Image.Image) -> list[int]:
    """Each pixel's score: how it differs from its surroundings, how sharp it is, and skin."""
    image = Image.merge("RGB", image.convert("YCbCr").split())  # Pillow cannot blur YCbCr.
    near = image.filter(ImageFilter.GaussianBlur(1))
    far = image.filter(ImageFilter.GaussianBlur(max(2, min(image.size) / 5)))
    contrasts = (band.tobytes() for band in ImageChops.difference(near, far).split())
    detail = ImageChops.difference(image, near).getchannel(0).tobytes()
    _, blues, reds = (band.tobytes() for band in near.split())
    # Squared, so that one strong subject outweighs a wide, faint texture.
    return [
        (light // 2 + 2 * (blue + red) + 4 * edge) ** 2
        * (2 if cb in _SKIN[0] and cr in _SKIN[1] else 1)
        for light, blue, red, edge, cb, cr in zip(*contrasts, detail, blues, reds, strict=True)
    ]


def _best_start(interest: list[int], length: float, centred: float) -> float:
    """Where a window should start. `length`, `centred` and the result are fractions."""
    window = max(1, round(length * len(interest)))
    # The window's middle counts for more, so that a subject is not left against its edge.
    weights = [1 - abs((2 * i + 1) / window - 1) ** 2 / 2 for i in range(window)]
    scores = [
        sum(map(float.__mul__, weights, interest[start : start + window]))
        for start in range(len(interest) - window + 1)
    ]
    best = max(scores)
    if best <= 1.02 * scores[len(scores) // 2]:
        return centred
    return scores.index(best) / (len(scores) - 1) * (1 - length)
