import imagecodecs
import numpy
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.imaging.pictures import fidelity, psnr, saved, scene, shown, thumbnail
from thumbtrio import RenderError
from thumbtrio.rendering.imaging.decoders.jpeg_scans import START_OF_SCAN, segments

SCENE = scene((1203, 805))
KINDS = [
    {},
    {"restart_marker_blocks": 1},
    {"progressive": True},
    {"progressive": True, "restart_marker_blocks": 1},
    {"progressive": True, "restart_marker_rows": 1},
]


def scan_starts(source):
    return [segment.start for segment in segments(source) if segment.marker == START_OF_SCAN]


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("quality", [30, 92])
def test_reduced_decodes_match_a_full_one(progressive, subsampling, quality):
    source = saved(SCENE, "JPEG", progressive=progressive, subsampling=subsampling, quality=quality)
    for side in (400, 200, 100, 40):
        assert fidelity(source, side) > 42


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_scans_are_skipped_in_other_colour_spaces_too(mode):
    assert fidelity(saved(SCENE.convert(mode), "JPEG", progressive=True), 100) > 42


def test_ycck():
    inverted = 255 - numpy.asarray(scene().convert("CMYK"))
    source = imagecodecs.jpeg8_encode(inverted, 95, colorspace="cmyk", outcolorspace="ycck")
    assert psnr(thumbnail(source), shown(scene().convert("CMYK"))) > 32


def test_a_small_thumbnail_does_not_read_the_finest_scan():
    source = saved(SCENE, "JPEG", progressive=True, quality=92)
    scrambled = source[: scan_starts(source)[-1] + 10] + b"\x55" * 5000 + b"\xff\xd9"
    assert thumbnail(scrambled, 100).tobytes() == thumbnail(source, 100).tobytes()
    assert thumbnail(scrambled).tobytes() != thumbnail(source).tobytes()


@pytest.mark.parametrize(
    ("format", "options"), [("JPEG", {}), ("JPEG", {"progressive": True}), ("WEBP", {"method": 0})]
)
def test_text_and_stripes_do_not_suffer_from_short_cuts(format, options):
    stripes = Image.frombytes("L", (1200, 400), b"\0\0\0\xff\xff\xff" * 200 * 400)
    text, font = Image.new("L", (1200, 400), "white"), ImageFont.load_default(28)
    ImageDraw.Draw(text).text(
        (0, 0), ("Sphinx of black quartz, judge my vow. " * 3 + "\n") * 14, font=font
    )
    for image in stripes, text:
        source = saved(image, format, quality=90, **options)
        assert min(fidelity(source, side) for side in (390, 195, 96)) > 34


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_missing_end_marker_or_trailing_data_changes_nothing(options):
    source = saved(SCENE, "JPEG", **options)
    expected = thumbnail(source, 100).tobytes()
    for variant in (
        source[:-2],
        source[:-1],
        source + b"\xff\xda\0\x02 a video",
        source + bytes(5000),
    ):
        assert thumbnail(variant, 100).tobytes() == expected


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_cut_anywhere_fails_even_in_a_scan_that_would_be_skipped(options):
    source = saved(scene((400, 300)), "JPEG", quality=95, **options)
    last = scan_starts(source)[-1]
    cuts = [
        *range(3, len(source) * 95 // 100, 1013),
        *scan_starts(source),
        *range(last + 900, last + 940),
    ]
    for cut in cuts:
        for tail in b"", bytes(4000):
            with pytest.raises(RenderError, match="truncated"):
                thumbnail(source[:cut] + tail, 20)


def test_an_embedded_preview_is_never_used_nor_taken_for_the_end():
    preview = saved(Image.new("RGB", (160, 120), "red"), "JPEG")
    source = saved(SCENE, "JPEG", progressive=True, exif=b"Exif\0\0" + preview)
    assert psnr(thumbnail(source, 50), SCENE.resize((50, 33), Image.Resampling.LANCZOS)) > 40


def test_endless_scans_are_refused():
    source = saved(scene(), "JPEG", progressive=True)
    start, end = scan_starts(source)[1:3]
    with pytest.raises(RenderError, match="scans"):
        thumbnail(source[:start] + source[start:end] * 200 + source[end:])
