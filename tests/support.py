"""What the tests of real processes share."""

import io
import sys
import time

from PIL import Image

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
THUMBTRIO = [sys.executable, "-m", "thumbtrio"]
PATIENCE = 60


def picture(colour=RED, size=(600, 400), encoding="JPEG"):
    buffer = io.BytesIO()
    Image.new("RGB", size, colour).save(buffer, encoding)
    return buffer.getvalue()


def colour_of(path):
    """The nearest pure colour at the bottom, which is what a partial picture lacks."""
    with Image.open(path) as image:
        pixel = image.convert("RGB").getpixel((image.width // 2, image.height - 1))
    return tuple(255 * (channel > 200) for channel in pixel)


def eventually(condition):
    """Returns its first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value
