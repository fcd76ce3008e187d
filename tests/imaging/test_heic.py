import functools
import itertools
import struct

import numpy
import pillow_heif
import pytest
from PIL import Image

from tests.imaging import heifs
from tests.imaging.heifs import box, by_libheif, clap, encoded, grid, imir, irot, single
from tests.imaging.pictures import is_near, middle, psnr, quadrants, saved, scene, thumbnail
from tests.imaging.test_limits import is_an_accident, mutations
from thumbtrio import Limits, RenderError, Specification
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.imaging.decoders.heif_boxes import Heif
from thumbtrio.rendering.imaging.decoders.heif_layout import Layout
from thumbtrio.rendering.imaging.primaries import DISPLAY_P3, REC_2020
from thumbtrio.rendering.imaging.profiles import HLG, PQ, profile_for
from thumbtrio.rendering.protocol import Cause

SIZE = 190, 126
ICON = [Specification(16, 16, "jpeg")]


@functools.cache
def tiles():
    return heifs.cut(scene(SIZE), 64)


@functools.cache
def whole():
    return heifs.tile(scene(SIZE))


def likeness(source, side=4096):
    image = thumbnail(source, side)
    expected = by_libheif(source)
    assert side < 4096 or image.size == expected.size
    return psnr(image, expected.convert(image.mode).resize(image.size, Image.Resampling.LANCZOS))


def nclx(primaries, transfer, matrix=6, is_full_range=True):
    return box(
        b"colr", b"nclx", struct.pack(">HHHB", primaries, transfer, matrix, is_full_range << 7)
    )


TRANSFORMS = [
    *itertools.product(map(irot, range(4)), (b"", imir(0), imir(1))),
    (imir(0), irot(1)),
    (clap(120, 80, 17, -9),),
    (clap(126, 94, 0, 0), irot(3), imir(1)),
    (irot(1), imir(0), clap(80, 120, 9, -21)),
]


@pytest.mark.parametrize("transforms", TRANSFORMS, ids=range(len(TRANSFORMS)))
def test_crops_turns_and_mirrors_apply_in_order(transforms):
    properties = list(filter(None, transforms))
    for source in grid(tiles(), 3, SIZE, *properties), single(whole(), *properties):
        assert likeness(source) > 38
        assert likeness(source, 24) > 38


@pytest.mark.parametrize("size", [(129, 65), (131, 70), (192, 128)])
def test_the_padding_of_a_grid_never_shows(size):
    padded = Image.new("RGB", (192, 128))
    padded.paste("white", (0, 0, *size))
    source = grid(heifs.cut(padded, 64), 3, size)
    assert min(thumbnail(source, 16).tobytes()) > 250


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("chroma", [420, 422, 444])
def test_modes(mode, chroma):
    image = scene((101, 75)).convert(mode)
    if "A" in mode:
        image.putalpha(Image.linear_gradient("L").resize(image.size).point(lambda a: 64 + a // 2))
    source = encoded(image, chroma=chroma)
    assert thumbnail(source).mode == ("RGBA" if "A" in mode else "RGB")
    assert min(likeness(source), likeness(source, 25)) > 38


def test_premultiplied_alpha():
    picture = pillow_heif.from_bytes("RGBa", (64, 64), bytes((100, 50, 20, 128)) * 64**2)
    assert is_near(middle(thumbnail(encoded(picture))), (200, 100, 40, 128), 4)


def deep(levels, **options):
    samples = numpy.full((64, 64, len(levels)), numpy.multiply(levels, 65535), numpy.uint16)
    mode = {1: "I;16", 3: "RGB;16", 4: "RGBA;16"}[len(levels)]
    return encoded(pillow_heif.from_bytes(mode, (64, 64), samples.tobytes()), **options)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("levels", [(0.2,), (0.8, 0.4, 0.2), (0.8, 0.4, 0.2, 0.6)])
def test_deep_samples(monkeypatch, bits, levels):
    monkeypatch.setattr(pillow_heif.options, "SAVE_HDR_TO_12_BIT", bits == 12)
    source = deep(levels)
    assert pillow_heif.open_heif(source).info["bit_depth"] == bits
    expected = [255 * level for level in (levels * 3 if len(levels) == 1 else levels)]
    assert is_near(middle(thumbnail(source)), expected, 2)


@pytest.mark.parametrize("matrix", [0, 1, 6, 9])
@pytest.mark.parametrize("is_full_range", [0, 1])
def test_the_named_matrix_and_range_are_used(matrix, is_full_range):
    options = {"matrix_coefficients": matrix, "full_range_flag": is_full_range, "chroma": 444}
    assert likeness(encoded(quadrants(), **options)) > 40


def test_the_boxes_outrank_the_coded_stream():
    assert likeness(single(heifs.tile(quadrants(), chroma=444), nclx(1, 13, 1, False))) > 40


def test_wide_gamut_becomes_srgb():
    coded = heifs.tile(Image.new("RGB", (64, 64), (185, 71, 50)))
    profile = box(b"colr", b"prof", profile_for(DISPLAY_P3))
    for source in (
        single(coded, nclx(DISPLAY_P3, 13)),
        single(coded, profile, nclx(REC_2020, 13)),
        grid([([*coded[0], profile], coded[1])], 1, (64, 64)),
    ):
        assert is_near(middle(thumbnail(source)), (200, 60, 40), 4)


@pytest.mark.parametrize(("transfer", "white"), [(PQ, 0.58), (HLG, 0.75)])
@pytest.mark.parametrize("side", [8, 64])
def test_reference_white_is_nearly_white(transfer, white, side):
    heic = deep([white] * 3, color_primaries=REC_2020, transfer_characteristics=transfer)
    avif = saved(Image.new("RGB", (64, 64), (round(255 * white),) * 3), "AVIF")
    avif = avif.replace(b"nclx\0\x01\0\x0d", struct.pack(">4sHH", b"nclx", REC_2020, transfer))
    for source in heic, avif:
        assert is_near(middle(thumbnail(source, side)), (243, 243, 243))


def test_an_hdr_avif_keeps_its_alpha_and_its_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.new("RGBA", (64, 32), (148, 148, 148, 255))
    stored.paste((148, 148, 148, 100), (0, 0, 32, 32))
    source = saved(stored, "AVIF", exif=exif).replace(b"nclx\0\x01\0\x0d", b"nclx\0\x09\0\x10")
    image = thumbnail(source)
    assert image.size == (32, 64)
    assert is_near(image.getpixel((16, 8)), (243, 243, 243, 100))
    assert is_near(image.getpixel((16, 56)), (243, 243, 243, 255))


def test_grey_in_limited_range():
    coded = heifs.tile(Image.new("L", (64, 64), 235))
    assert is_near(middle(thumbnail(single(coded, nclx(1, 13, 6, False)))), (255, 255, 255), 1)


@pytest.mark.slow
def test_two_hundred_megapixels_need_little_memory():
    coded = heifs.tile(Image.new("RGB", (512, 512), (200, 60, 40)))
    source = grid([coded] * 32 * 24, 32, (16320, 12240))
    assert Conversion(source, [Specification(512, 512)], Limits()).memory < 128 * 2**20
    assert is_near(thumbnail(source, 512).getpixel((511, 383)), (200, 60, 40))


@pytest.mark.parametrize(
    ("build", "cause", "words"),
    [
        (lambda: grid(tiles(), 3, (200, 126)), Cause.CORRUPT, "do not cover"),
        (lambda: single(whole(), clap(10, 10, 500)), Cause.CORRUPT, "crop is empty"),
        (lambda: single(whole(), nclx(1, 13, 8)), Cause.UNSUPPORTED, "matrix 8"),
        (lambda: single(whole()).replace(b"hvc1", b"vvc1"), Cause.UNSUPPORTED, "vvc1"),
        (lambda: single((whole()[0], whole()[1][:-99])), Cause.CORRUPT, "damaged"),
        (
            lambda: single(([tiles()[0][0][0], heifs.ispe(SIZE)], tiles()[0][1])),
            Cause.CORRUPT,
            "smaller",
        ),
        (
            lambda: single(([whole()[0][0], heifs.ispe((1, 1))], whole()[1])),
            Cause.CORRUPT,
            "damaged",
        ),
        (
            lambda: single(([whole()[0][0], heifs.ispe((60000,) * 2)], b"x")),
            Cause.OVER_LIMIT,
            "60000x",
        ),
    ],
)
def test_a_refusal_names_its_cause(build, cause, words):
    with pytest.raises(RenderError, match=words) as failure:
        thumbnail(build())
    assert failure.value.cause is cause


def damaged_boxes(source, count):
    start = source.index(b"meta") - 4
    end = start + int.from_bytes(source[start : start + 4])
    for backwards in mutations(source[start:end][::-1], count):
        yield source[:start] + backwards[::-1] + source[end:]
    for position, value in itertools.product(range(start, end), (0, 1, 0xFF)):
        yield source[:position] + bytes([value]) + source[position + 1 :]


def fuzzed_sources():
    yield grid(tiles(), 3, SIZE, clap(120, 80, 17, -9), irot(1), imir(0), nclx(9, PQ))
    yield encoded(scene((29, 31)).convert("RGBA"))


def test_the_box_parser_raises_only_value_error():
    outcomes = set()
    for source in fuzzed_sources():
        for data in damaged_boxes(source, 300):
            try:
                file = Heif(data)
                layout = Layout(file, file.primary)
                layout.alpha()
                layout.tiles[-1].data()
                outcomes.add(min(layout.size) > 0)
            except ValueError:
                outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.slow
def test_damaged_boxes_give_a_thumbnail_or_a_permanent_error():
    outcomes = set()
    for source in fuzzed_sources():
        for data in damaged_boxes(source, 300):
            try:
                Conversion(data, ICON, Limits(pixels=10**6)).run()
                outcomes.add("rendered")
            except RenderError as error:
                is_ours = error.retryable or is_an_accident(error.__cause__)
                outcomes.add(repr(error) if is_ours else "refused")
    assert outcomes == {"rendered", "refused"}
