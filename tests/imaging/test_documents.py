import base64
import gzip
import io
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy
import pytest
from PIL import Image

from tests.imaging.files import pdf, psd, stream, svg
from tests.imaging.pictures import is_near, light_of, middle, psnr, saved, scene, shown, thumbnail
from thumbtrio import Limits, RenderError, Specification, render
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.imaging.primaries import DISPLAY_P3
from thumbtrio.rendering.imaging.profiles import profile_for
from thumbtrio.rendering.protocol import Cause

RED, WHITE = (255, 0, 0), (255, 255, 255)
LEFT_HALF = "1 0 0 rg 0 0 100 100 re f"
RED_SVG = '<rect width="100%" height="100%" fill="red"/>'
TEXT_SVG = svg('<text y="16" font-family="No Such Font">Words</text>')
FONT = "/MediaBox[0 0 99 30]/Resources<</Font<</F<</Subtype/TrueType/BaseFont/DejaVuSans>>>>>>"
TEXT_PDF = pdf("BT /F 24 Tf 2 5 Td (Words) Tj ET", FONT)
P3 = profile_for(DISPLAY_P3)


@pytest.mark.parametrize(
    ("page", "size", "red", "white"),
    [
        ("", (100, 50), (10, 25), (90, 25)),
        ("/Rotate 90", (50, 100), (25, 10), (25, 90)),
        ("/Rotate 180", (100, 50), (90, 25), (10, 25)),
        ("/CropBox[50 0 150 100]", (100, 100), (10, 25), (90, 25)),
    ],
)
def test_a_page_is_upright_cropped_and_on_white(page, size, red, white):
    image = thumbnail(pdf(LEFT_HALF, "/MediaBox[0 0 200 100]" + page), 100)
    assert (image.size, image.getpixel(red), image.getpixel(white)) == (size, RED, WHITE)


@pytest.mark.parametrize(
    "source",
    [pdf(LEFT_HALF), svg('<rect width="100" height="100" fill="red"/>', 'viewBox="0 0 200 100"')],
    ids=["PDF", "SVG"],
)
@pytest.mark.parametrize(
    ("transform", "size"), [("thumbnail", (800, 400)), ("crop", (800, 800)), ("resize", (800, 800))]
)
def test_a_drawing_is_sharp_at_any_size_and_its_facts_are_nominal(source, transform, size):
    wanted = [Specification(800, 800, "png", transform=transform)]
    rendered = Conversion(source, wanted, Limits(), with_facts=True).run()
    image = Image.open(io.BytesIO(rendered.results[0].data)).convert("RGBA")
    assert (image.size, rendered.facts.width, rendered.facts.height) == (size, 200, 100)
    assert image.getpixel((399, 200)) == (*RED, 255)
    assert image.getpixel((400, 200)) == image.getpixel((790, 200)) != (*RED, 255)


def test_a_huge_nominal_size_costs_nothing():
    assert thumbnail(svg(RED_SVG, 'width="90000" height="45000"'), 64).size == (64, 32)


def test_a_form_field_shows_its_value_without_a_highlight():
    field = "<</Subtype/Widget/FT/Tx/T(a)/V(WWWW)/DA(/Helv 60 Tf 0 g)/Rect[0 0 200 100]/F 4>>"
    form = "/AcroForm<</Fields[5 0 R]/NeedAppearances true>>"
    image = thumbnail(pdf("", "/MediaBox[0 0 200 100]/Annots[5 0 R]", form, [field]), 200)
    assert image.convert("L").getextrema() == (0, 255)
    assert image.getpixel((100, 3)) == WHITE


def test_a_locked_pdf_says_so():
    lock = f"<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>"
    with pytest.raises(RenderError, match="locked with a password") as failure:
        thumbnail(pdf("", extra=[lock], trailer="/Encrypt 5 0 R/ID[<01><01>]"))
    assert not failure.value.retryable


def test_a_huge_image_in_a_pdf_is_refused_before_it_is_decoded():
    image = stream(
        "", "/Subtype/Image/Width 30000/Height 30000/BitsPerComponent 8/ColorSpace/DeviceRGB"
    )
    page = "/MediaBox[0 0 9 9]/Resources<</XObject<</I 5 0 R>>>>"
    group = stream("/J Do", "/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</J 6 0 R>>>>")
    for objects in [image], [group, image]:
        with pytest.raises(RenderError, match="memory"):
            thumbnail(pdf("/I Do", page, extra=objects), 64)


def test_pdfs_may_be_rendered_in_many_threads():
    source = pdf("BT /F 24 Tf 2 5 Td (Words) Tj ET", FONT.replace("DejaVuSans", "Helvetica"))
    with ThreadPoolExecutor(4) as pool:
        assert len({i.tobytes() for i in pool.map(thumbnail, [source] * 40, [64] * 40)}) == 1


@pytest.mark.parametrize(
    ("attributes", "size"),
    [
        ('width="1in" height="36pt"', (96, 48)),
        ('width="100%" height="100%" viewBox="5,5,30,60"', (30, 60)),
        ('height="20" viewBox="0 0 3 1"', (60, 20)),
        ('viewBox="0 0 1.5 1"', (300, 200)),
        ("", (300, 150)),
    ],
)
def test_an_svgs_nominal_size(attributes, size):
    facts = Conversion(svg(RED_SVG, attributes), [], Limits(), with_facts=True).run().facts
    assert (facts.width, facts.height) == size


def test_a_view_box_of_another_shape_is_centred():
    image = thumbnail(svg(RED_SVG, 'width="40" height="20" viewBox="0 0 1 1"'), 80)
    assert image.getbbox() == (20, 0, 60, 40)


def data_url(kind, data):
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def showing(link, name="href"):
    return svg(f'<image {name}="{link}" width="40" height="20"/>')


@pytest.mark.parametrize(
    "source",
    [
        showing(data_url("png", saved(Image.new("RGB", (4, 2), RED))), "xlink:href"),
        showing(data_url("svg+xml", svg(RED_SVG))),
        svg(f'<defs><g id="a">{RED_SVG}</g></defs><use xlink:href="#a"/>'),
        svg(f"<style>svg > rect {{fill: red}}</style>{RED_SVG.replace('red', 'blue')}"),
        svg(RED_SVG.replace("red", "&c;"), prologue='<!DOCTYPE svg [<!ENTITY c "red">]><!-- a -->'),
        b'<svg width="4" height="2">' + RED_SVG.encode() + b"</svg>",
    ],
    ids=["picture", "drawing", "use", "style", "entity", "no namespace"],
)
def test_what_an_svg_holds_itself_is_drawn(source):
    assert middle(thumbnail(source, 40)) == (*RED, 255)


@pytest.mark.parametrize("family", ["No Such Font", "sans-serif", "monospace", "cursive"])
def test_text_is_drawn_whatever_font_it_names(family):
    assert thumbnail(svg(f'<text y="16" font-family="{family}">Words</text>'), 40).getbbox()


def test_an_svg_may_be_compressed_or_in_utf_16(tmp_path):
    wanted = [Specification(8, 8)]
    for name, data in (
        ("a.svgz", gzip.compress(svg(RED_SVG))),
        ("b.svg", svg(RED_SVG).decode().encode("utf-16")),
    ):
        (tmp_path / name).write_bytes(data)
        assert render(tmp_path / name, wanted) == render(svg(RED_SVG), wanted)


def test_an_svg_shows_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.png", "#a.png":
        (tmp_path / name).write_bytes(saved(Image.new("RGB", (4, 2), RED)))
    for link in "a.png", "#a.png", tmp_path / "a.png", (tmp_path / "a.png").as_uri():
        effect = f'<filter id="f"><feImage href="{link}"/></filter>'
        for source in (
            showing(link),
            showing(link, "xlink:href"),
            showing(data_url("svg+xml", showing(link))),
            svg(effect + '<rect width="40" height="20" filter="url(#f)"/>'),
        ):
            assert thumbnail(source, 40).getbbox() is None


def test_external_and_endless_entities_are_refused(tmp_path):
    (tmp_path / "part").write_text(RED_SVG)
    doubling = "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 9}">' for n in range(12))
    for entities in (
        f'<!ENTITY e0 SYSTEM "{tmp_path}/part">',
        f'{doubling}<!ENTITY e12 "{"a" * 999}">',
    ):
        with pytest.raises(RenderError) as failure:
            thumbnail(svg("&e0;", prologue=f"<!DOCTYPE svg [{entities}]>"))
        assert failure.value.cause is Cause.CORRUPT


@pytest.mark.slow
@pytest.mark.parametrize("source", [TEXT_PDF, TEXT_SVG], ids=["PDF", "SVG"])
async def test_text_finds_a_font_in_the_sandbox(source):
    wanted = [Specification(64, 64, "jpeg")]
    async with open_render_pool(jobs=1, limits=Limits()) as pool:
        [result] = await pool.render(source, wanted)
    image = Image.open(io.BytesIO(result.data))
    assert psnr(image, thumbnail(source, 64, format="jpeg")) > 30
    assert image.convert("L").getextrema()[0] < 80


@pytest.mark.parametrize("options", [{}, {"packed": False}, {"large": True, "layers": 2}], ids=str)
@pytest.mark.parametrize("depth", ["u1", "u2"])
@pytest.mark.parametrize(("mode", "number"), [("L", 1), ("RGB", 3), ("CMYK", 4), ("LAB", 9)])
def test_a_psds_composite(mode, number, depth, options):
    image = scene().convert(mode)
    samples = numpy.dstack([*image.split(), numpy.zeros((64, 96), "u1")])  # A saved selection.
    samples = (255 - samples if mode == "CMYK" else samples).astype(depth)
    samples *= 257 if depth == "u2" else 1
    result = thumbnail(psd(samples, number, **options))
    assert result.tobytes() == shown(image).convert("RGB").tobytes()


def test_other_kinds_of_psd():
    def colour(*arguments, **options):
        return middle(thumbnail(psd(*arguments, **options)))

    def flat(values, depth="u1"):
        return numpy.full((4, 9, len(values)), values, depth)

    assert colour(flat([1], bool), 0) == (0, 0, 0)
    assert colour(flat([1]), 2, palette=bytes(n // 256 + n % 256 % 9 for n in range(768))) == (
        1,
        2,
        3,
    )
    assert is_near(colour(flat([0.216, 0, 0.5], "f4")), (128, 0, 188))
    assert is_near(colour(flat([227, 127, 177, 128]), layers=-1), (200, 0, 100, 128))
    tagged = saved(Image.new("RGB", (1, 1), (180, 90, 60)), icc_profile=P3)
    assert colour(flat([180, 90, 60]), resources={1039: P3}) == middle(thumbnail(tagged))


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("depth", ["u1", "u2"])
def test_jpeg_xl(lossless, mode, depth):
    image = scene().convert(mode)
    samples = numpy.asarray(image)
    if depth == "u2":  # imagecodecs marks these as linear.
        samples = (light_of(image) * 65535).astype(depth)
    options = {"lossless": True} if lossless else {"distance": 0.5}
    source = imagecodecs.jpegxl_encode(samples, effort=2, **options)
    assert psnr(thumbnail(source), image) > 38
    with pytest.raises(RenderError, match="truncated"):
        thumbnail(source[:-40])


def test_jpeg_xl_keeps_the_orientation_and_profile_of_a_jpeg():
    exif = Image.Exif()
    exif[0x0112] = 6
    jpeg = saved(scene(), "JPEG", exif=exif, icc_profile=P3, subsampling=0)
    assert psnr(thumbnail(imagecodecs.jpegxl_encode_jpeg(jpeg)), thumbnail(jpeg)) > 44


def test_a_psd_with_no_composite_shows_its_preview_or_says_so():
    notice, resources = numpy.zeros((64, 96, 3), "u1"), {1057: b"\0\0\0\1\0"}
    with pytest.raises(RenderError, match="Maximize Compatibility"):
        thumbnail(psd(notice, resources=resources))
    resources[1036] = bytes(28) + saved(Image.new("RGB", (24, 16), RED), "JPEG")
    assert is_near(middle(thumbnail(psd(notice, resources=resources))), RED)


@pytest.mark.parametrize("lossless", [False, True])
def test_linear_light_in_jpeg_xl(lossless):
    samples = numpy.full((16, 16, 3), (0.5, 0.216, 0.05), "f4")
    source = imagecodecs.jpegxl_encode(samples, lossless=lossless)
    assert is_near(middle(thumbnail(source)), (188, 128, 63))


@pytest.mark.parametrize("options", [{}, {"no_jp2": True}, {"tile_size": (128, 128)}], ids=str)
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_jpeg_2000_at_every_level(mode, options):
    image = scene((401, 297)).convert(mode)
    source = saved(image, "JPEG2000", **options)
    for side in 401, 120, 60, 30:
        result = thumbnail(source, side)
        assert psnr(result, image.resize(result.size, Image.Resampling.LANCZOS)) > 32
    with pytest.raises(RenderError):
        thumbnail(source[: len(source) // 2])


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_jpeg_2000(mode, bits):
    image = scene().convert(mode)
    samples = numpy.asarray(image).astype("u2") << bits - 8
    assert psnr(thumbnail(imagecodecs.jpeg2k_encode(samples, bitspersample=bits)), image) > 45
