import base64

import pytest
from PIL import Image

from tests.imaging.pictures import saved, scene
from thumbtrio import Limits, Specification, render
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.protocol import Cause

# What rgbaToThumbHash of the npm package thumbhash 0.1.1 makes of `picture`.
REFERENCE = {
    ((96, 64), False): "odcFJYZQhnit6ldYf3Z3h/XptG0f",
    ((96, 64), True): "n9eFE4Q4QILa6Ebx2WSfKnh4cIiHeHg=",
    ((64, 96), False): "odcJHQb4Z4l4l5ZIaoiHd5X4BpKY",
    ((64, 96), True): "oNeFEwQ4+IiURZuA+QWAWnh4gIiHeHg=",
    ((50, 50), False): "oMcFJwY2g3l9+FeKvHfkh4iIB859ml4A",
    ((100, 50), True): "4feFC4Y4B3d5r4b05khfnYeHgIiIeHg=",
    ((100, 10), False): "4+cFKYzSf3R3d4h434f3dXg=",
    ((100, 10), True): "4+eFGYY30n+XRYjfR/h1dIeHgIeHeIg=",
}
VARIANTS = {
    "whole": [Specification(256, 256)],
    "crops": [Specification(20, 20, transform="crop"), Specification(70, 70, transform="square")],
    "padded": [Specification(200, 200, transform="fit")],
    "tiny": [Specification(2, 2)],
    "none": [],
}


def picture(size, has_alpha=False):
    image = scene(size)
    if has_alpha:
        image.putalpha(Image.linear_gradient("L").resize(size))
    return image


def facts_of(source, wanted):
    return Conversion(source, wanted, Limits(), with_facts=True).run().facts


def assert_alike(thumbhash, expected):
    """The same shape, and every level within one step."""
    data = [base64.b64decode(text, validate=True) for text in (thumbhash, expected)]
    assert len(data[0]) == len(data[1])
    mine, theirs = (int.from_bytes(part, "little") for part in data)
    for bits in 6, 6, 6, 5, 1, 3, 6, 6, 1, *[4] * 2 * (len(data[0]) - 5):
        assert abs(mine % 2**bits - theirs % 2**bits) <= (bits > 3), (thumbhash, expected)
        mine, theirs = mine >> bits, theirs >> bits


@pytest.mark.parametrize("variants", VARIANTS)
@pytest.mark.parametrize(("size", "has_alpha"), REFERENCE)
def test_a_thumbhash_shows_the_whole_picture_as_the_reference_does(size, has_alpha, variants):
    facts = facts_of(saved(picture(size, has_alpha)), VARIANTS[variants])
    assert (facts.kind, facts.width, facts.height) == ("image", *size)
    assert_alike(facts.thumbhash, REFERENCE[size, has_alpha])


@pytest.mark.parametrize("variants", VARIANTS)
def test_facts_are_upright(variants):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = picture((96, 64)).resize((960, 640)).transpose(Image.Transpose.ROTATE_90)
    facts = facts_of(saved(stored, "JPEG", exif=exif, quality=95), VARIANTS[variants])
    assert (facts.width, facts.height) == (960, 640)
    assert_alike(facts.thumbhash, REFERENCE[(96, 64), False])


async def test_convert_adds_facts_to_the_same_thumbnails():
    wanted = VARIANTS["whole"] + VARIANTS["crops"]
    sources = [saved(picture(size, True)) for size in ((96, 64), (5000, 3), (2, 3000))]
    async with open_render_pool(1, Limits()) as pool:
        for source in *sources, saved(Image.new("RGBA", (1, 1))):
            rendered = await pool.convert(source, wanted)
            assert rendered.results == render(source, wanted)
            assert rendered.facts == facts_of(source, wanted)
        failed = await pool.convert(sources[0][:100], [])
    assert (failed.facts, failed.error.cause) == (None, Cause.CORRUPT)
