import pytest
from PIL import Image, ImageOps

from tests.imaging.files import dng
from tests.imaging.pictures import is_near, middle, opened, psnr, quadrants, saved, thumbnail
from thumbtrio import Limits, RenderError, Specification, render
from thumbtrio.rendering.imaging import Conversion

SUBJECT = quadrants((240, 160))
SUBJECT.paste("white", (0, 0, 50, 50))  # Development sets the exposure by the highlights.
PURPLE = 120, 20, 160


def upright(image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return ImageOps.exif_transpose(opened(saved(image, exif=exif)))


@pytest.mark.parametrize(("orientation", "side"), [(6, 240), *((n, 60) for n in range(1, 9))])
@pytest.mark.parametrize("preview", [None, SUBJECT], ids=["developed", "preview"])
def test_it_is_upright_and_in_its_colours(orientation, side, preview):
    image = thumbnail(dng(SUBJECT, preview, orientation), side)
    assert max(image.size) == side
    assert psnr(image, upright(SUBJECT, orientation).resize(image.size)) > 26


def test_the_preview_is_used_only_if_it_is_large_enough():
    source = dng(SUBJECT, Image.new("RGB", (120, 80), PURPLE))
    assert is_near(middle(thumbnail(source, 120)), PURPLE)
    assert psnr(thumbnail(source, 150), SUBJECT.resize((150, 100))) > 26
    facts = Conversion(source, [Specification(9, 9)], Limits(), with_facts=True).run().facts
    assert (facts.kind, facts.width, facts.height) == ("raw", 240, 160)


def test_a_preview_that_is_already_upright_is_not_turned_again():
    turned = upright(SUBJECT, 6)
    assert psnr(thumbnail(dng(Image.new("RGB", (240, 160)), turned, 6), 240), turned) > 30


def test_a_small_preview_with_black_bars_is_not_used():
    source = dng(SUBJECT, ImageOps.pad(SUBJECT, (160, 120)))
    assert psnr(thumbnail(source, 60), SUBJECT.resize((60, 40))) > 26


def test_a_large_preview_gives_the_cameras_crop():
    source = dng(SUBJECT.resize((1200, 800)), Image.new("RGB", (1024, 576), PURPLE))
    assert [thumbnail(source, side).size for side in (160, 1200)] == [(160, 90), (1200, 675)]


def test_the_default_crop_is_applied():
    framed = ImageOps.expand(SUBJECT, 8, PURPLE)
    source = dng(framed, tags=[(50719, "H", 2, (8, 8)), (50720, "H", 2, SUBJECT.size)])
    assert psnr(thumbnail(source), SUBJECT) > 26


def test_bad_files_say_what_is_wrong(tmp_path):
    with pytest.raises(RenderError, match="truncated"):
        thumbnail(dng(SUBJECT)[:-9000])
    (tmp_path / "disk.raw").write_bytes(b"no picture" * 999)
    with pytest.raises(RenderError, match="not a raw file"):
        render(tmp_path / "disk.raw", [Specification(9, 9)])
