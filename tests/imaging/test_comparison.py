"""Which thumbnails of an older release are made again."""

import io

import pytest
from PIL import Image, ImageDraw

from tests.imaging.pictures import saved, scene
from thumbtrio import Limits, Specification, render
from thumbtrio.rendering.imaging import Conversion

PICTURE = scene((900, 600))
SOURCE = saved(PICTURE, "BMP")
WANTED = [
    *(Specification(side, side, format) for side in (48, 256) for format in ("png", "gif")),
    *(
        Specification(side, side, format, quality=quality)
        for side in (48, 256)
        for format in ("jpeg", "webp")
        for quality in (10, 85)
    ),
]


def verdicts(source, earlier, wanted=WANTED):
    conversion = Conversion(
        source, wanted, Limits(), earlier=dict(zip(wanted, earlier, strict=True))
    )
    return {twin.differs for twin in conversion.run().results}


def thumbnails(image, wanted=WANTED):
    return [thumbnail.data for thumbnail in render(saved(image, "TIFF"), wanted)]


def test_another_resizer_is_no_reason():
    assert verdicts(SOURCE, thumbnails(PICTURE.resize((384, 256), Image.BILINEAR))) == {False}


@pytest.mark.parametrize(
    "misread",
    [
        lambda image: image.point(lambda level: 255 * (level / 255) ** 2.2),
        lambda image: image.resize((900, 300)),
        lambda image: image.rotate(180),
    ],
    ids=["gamma", "proportions", "orientation"],
)
def test_a_picture_that_was_misread_is(misread):
    assert verdicts(SOURCE, thumbnails(misread(PICTURE))) == {True}


def test_so_is_a_thumbnail_that_cannot_be_decoded():
    assert verdicts(SOURCE, [data[: len(data) // 2] for data in thumbnails(PICTURE)]) == {True}


def test_so_is_a_dark_outline_around_a_transparent_webp():
    disc, wanted = Image.new("RGBA", (1024, 1024)), [Specification(256, 256, "png")]
    ImageDraw.Draw(disc).ellipse((100, 100, 924, 924), "white")
    source = saved(disc, "WEBP")
    bled = Image.merge("RGBA", [band.resize((256, 256)) for band in disc.split()])
    assert verdicts(source, thumbnails(bled, wanted), wanted) == {True}
    assert verdicts(source, [render(io.BytesIO(source), wanted)[0].data], wanted) == {False}
