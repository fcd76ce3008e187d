import struct

import pytest
from PIL import Image

from tests.imaging.pictures import is_near, middle, opened, psnr, saved, scene, thumbnail
from thumbtrio import Specification, render
from thumbtrio.rendering.imaging.png_chunks import chunk
from thumbtrio.rendering.imaging.primaries import DISPLAY_P3, REC_2020
from thumbtrio.rendering.imaging.profiles import profile_for

OUTPUTS = ["jpeg", "png", "gif", "webp"]
# One colour in three sets of primaries, each with the sRGB curve.
SRGB = 200, 60, 40
WIDE = {DISPLAY_P3: (185, 71, 50), REC_2020: (166, 79, 50)}


def cmyk_profile(paper, ink):
    """A press on which any ink gives one Lab colour."""
    ramp = bytes(range(256))
    identity = struct.pack(">9i", *(65536 * (i % 4 == 0) for i in range(9)))
    table = b"mft1\0\0\0\0\x04\x03\x02\0" + identity + ramp * 4 + bytes(paper + ink * 15) + ramp * 3
    header = struct.pack(">I4xB3x12s12x4s88x", 144 + len(table), 2, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("primaries", WIDE)
def test_wide_gamut_becomes_srgb(format, primaries):
    source = saved(
        Image.new("RGB", (64, 64), WIDE[primaries]), format, icc_profile=profile_for(primaries)
    )
    for result in render(source, [Specification(side, side, "png") for side in (32, 16)]):
        assert is_near(middle(opened(result.data)), SRGB, 4)


def test_primaries_named_by_number_are_honoured():
    image = Image.new("RGBA", (16, 16), (*WIDE[DISPLAY_P3], 128))
    png, avif = saved(image), saved(image, "AVIF", quality=100)
    for source in (
        png[:33] + chunk(b"cICP", bytes((DISPLAY_P3, 13, 0, 1))) + png[33:],
        avif.replace(b"nclx\0\x01", b"nclx\0\x0c"),
    ):
        assert is_near(middle(thumbnail(source)), (*SRGB, 128))


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_goes_through_its_profile(format):
    profile = cmyk_profile(paper=(255, 128, 128), ink=(0, 128, 128))
    source = saved(Image.new("CMYK", (32, 32), (255, 0, 0, 0)), format, icc_profile=profile)
    assert is_near(middle(thumbnail(source, 16)), (0, 0, 0))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "profile",
    [b"junk", profile_for(DISPLAY_P3)[:200], cmyk_profile((255, 128, 128), (0, 128, 128))],
    ids=["junk", "cut", "for other channels"],
)
def test_an_unusable_profile_is_ignored(mode, profile):
    image = scene().convert(mode)
    assert thumbnail(saved(image, icc_profile=profile)).convert(mode).tobytes() == image.tobytes()


@pytest.mark.parametrize(
    ("format", "options"), [("PNG", {}), ("WEBP", {"lossless": True, "exact": True})]
)
@pytest.mark.parametrize("side", [500, 37])
def test_hidden_colours_do_not_bleed(format, options, side):
    image = Image.new("RGBA", (600, 600), (0, 255, 0, 0))
    image.paste((255, 0, 0, 255), (101, 101, 403, 403))
    pixels = thumbnail(saved(image, format, **options), side).getcolors(side**2)
    assert {green for _, (_, green, _, alpha) in pixels if alpha} == {0}


def test_alpha_in_each_output():
    image = Image.new("RGBA", (96, 32))
    image.paste((0, 0, 0, 160), (32, 0, 64, 32))
    image.paste((255, 0, 0, 255), (64, 0, 96, 32))

    def thirds(format):
        result = thumbnail(saved(image), 48, format=format).convert("RGBA")
        return [result.getpixel((x, 8)) for x in (8, 24, 40)]

    assert [pixel[3] for pixel in thirds("png") + thirds("webp")] == [0, 160, 255] * 2
    assert [pixel[3] for pixel in thirds("gif")] == [0, 255, 255]
    assert all(map(is_near, thirds("jpeg"), [(255,) * 4, (95, 95, 95, 255), (255, 0, 0, 255)]))


@pytest.mark.parametrize("format", OUTPUTS)
def test_each_output_looks_like_the_source(format):
    assert psnr(thumbnail(saved(scene((300, 200))), format=format), scene((300, 200))) > (
        28 if format == "gif" else 35
    )


@pytest.mark.parametrize("format", ["jpeg", "webp"])
def test_quality_is_honoured(format):
    low, high = render(saved(scene()), [Specification(96, 96, format, quality=q) for q in (20, 95)])
    assert len(low.data) < len(high.data) / 2


@pytest.mark.parametrize("source_format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "AVIF"])
@pytest.mark.parametrize("side", [8, 256])
def test_no_metadata_reaches_a_thumbnail(source_format, side):
    exif = Image.Exif()
    exif[0x010E] = "secret"
    metadata = {"exif": exif, "xmp": b"<x>secret</x>", "comment": b"secret"}
    source = saved(scene(), source_format, icc_profile=profile_for(DISPLAY_P3), **metadata)
    assert b"secret" in source
    for result in render(source, [Specification(side, side, format) for format in OUTPUTS]):
        assert b"secret" not in result.data
        assert not {"exif", "xmp", "comment", "icc_profile"} & opened(result.data).info.keys()
