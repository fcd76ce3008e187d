import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from tests.imaging.pictures import opened, psnr, saved, scene, thumbnail
from thumbtrio import Crop, Specification, Transform, render
from thumbtrio.rendering.imaging import resizers
from thumbtrio.rendering.imaging.geometry import plan_for
from thumbtrio.rendering.imaging.resizers import pic_scale

LANCZOS = Image.Resampling.LANCZOS
SCENE = scene((300, 300))
sources = st.tuples(st.integers(1, 60_000), st.integers(1, 60_000))
boxes = st.tuples(st.integers(1, 8192), st.integers(1, 8192))
small = st.tuples(st.integers(1, 300), st.integers(1, 300))
specifications = st.builds(
    Specification,
    st.integers(1, 40),
    st.integers(1, 40),
    st.just("png"),
    st.sampled_from(Transform),
    st.sampled_from(Crop),
    preserve_aspect_ratio=st.booleans(),
)
seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("transform", "preserve", "size"),
    [
        ("square", True, (200, 200)),
        ("scale_by_width", True, (256, 85)),
        ("scale_by_height", True, (600, 200)),
        ("resize", True, (256, 200)),
        ("fit", True, (256, 200)),
        ("fit", False, (256, 200)),
        ("scale_and_crop", True, (256, 200)),
        ("crop", True, (256, 200)),
        ("crop", False, (256, 200)),
        ("thumbnail", True, (256, 85)),
    ],
)
@pytest.mark.parametrize("format", ["jpeg", "png", "gif", "webp"])
def test_every_transform_to_every_format(transform, preserve, size, format):
    source = saved(Image.new("RGB", (1000, 333), "red"), "JPEG")
    options = {"transform": transform, "preserve_aspect_ratio": preserve}
    assert thumbnail(source, 256, 200, format, **options).size == size


@seeded
@given(sources, boxes)
def test_the_side_that_should_match_matches_exactly(source, box):
    def plan(transform):
        return plan_for(source, Specification(*box, transform=transform))

    assert plan("scale_by_width").size[0] == box[0]
    assert plan("scale_by_height").size[1] == box[1]
    assert plan("scale_and_crop").size == plan("fit").canvas == box
    assert min(box[0] - plan("fit").size[0], box[1] - plan("fit").size[1]) == 0
    for transform in Transform:
        left, top, width, height = plan(transform).box
        assert min(plan(transform).size) >= 1
        assert min(left, top) >= 0
        assert max(left + width, top + height) <= 1 + 1e-12


def test_784_at_256_is_256():
    for transform in Transform:
        assert plan_for((784, 784), Specification(256, 256, transform=transform)).size == (256, 256)


@seeded
@given(small, small)
def test_thumbnail_rounds_as_pillow_does(source, box):
    image = Image.new("L", source)
    image.thumbnail(box)
    at_least_one = tuple(max(1, side) for side in image.size)
    assert plan_for(source, Specification(*box)).size == at_least_one


@pytest.mark.parametrize("crop", [crop.value for crop in Crop if crop is not Crop.SMART])
def test_crops_take_the_named_part(crop):
    def cut(image):
        spare_x, spare_y = image.width - 40, image.height - 30
        x = 0 if "left" in crop else spare_x if "right" in crop else spare_x // 2
        y = 0 if "top" in crop else spare_y if "bottom" in crop else spare_y // 2
        return image.crop((x, y, x + 40, y + 30))

    for size, scaled in ((301, 120), (75, 30)), ((120, 301), (40, 100)):
        image = scene(size)
        native = thumbnail(
            saved(image), 40, 30, transform="crop", crop=crop, preserve_aspect_ratio=False
        )
        assert native.tobytes() == cut(image).tobytes()
        covering = thumbnail(saved(image), 40, 30, transform="scale_and_crop", crop=crop)
        assert psnr(covering, cut(image.resize(scaled, LANCZOS))) > 48


def test_fit_centres_the_picture_on_a_clear_canvas():
    image = thumbnail(saved(Image.new("RGB", (1000, 333), "red")), 256, transform="fit")
    assert image.getbbox() == (0, 85, 256, 170)
    assert image.getpixel((0, 0)) == (255, 255, 255, 0)


@pytest.mark.parametrize("as_on_arm", [False, True])
@seeded
@given(small, st.integers(1, 8), specifications)
def test_orientation_changes_nothing_but_how_pixels_are_stored(as_on_arm, size, turn, wanted):
    stored, exif = SCENE.crop((0, 0, *size)), Image.Exif()
    exif[0x0112] = turn
    source = saved(stored, exif=exif)
    with pytest.MonkeyPatch.context() as patch:
        if as_on_arm:
            patch.setattr(resizers, "convolve", pic_scale.convolve)
        [turned] = render(source, [wanted])
        [upright] = render(saved(ImageOps.exif_transpose(opened(source)), "BMP"), [wanted])
    if wanted.crop is Crop.SMART:  # A near tie between two places can fall either way.
        assert (turned.width, turned.height) == (upright.width, upright.height)
    else:
        assert psnr(opened(turned.data), opened(upright.data)) > 44


@pytest.mark.parametrize("place", [0.1, 0.35, 0.9])
@pytest.mark.parametrize("is_tall", [False, True])
@pytest.mark.parametrize("colour", [(220, 30, 30), (224, 172, 140), (0, 0, 0)])
def test_smart_crop_keeps_the_whole_subject(place, is_tall, colour):
    image = Image.blend(scene((1200, 300)), Image.new("RGB", (1200, 300), (90, 140, 110)), 0.6)
    ImageDraw.Draw(image).circle((1200 * place, 150), 70, colour)
    image = image.transpose(Image.Transpose.TRANSPOSE) if is_tall else image
    result = thumbnail(saved(image), 150, transform="scale_and_crop", crop="smart")
    counts = {pixel: count for count, pixel in result.getcolors(150 * 150)}
    assert counts.get(colour, 0) > 0.8 * 3.14 * 35**2


def test_smart_crop_of_a_plain_picture_is_centred():
    source = saved(Image.linear_gradient("L").resize((64, 256)).point(lambda v: 100 + v // 128))
    smart, centred = (thumbnail(source, 32, transform="crop", crop=c) for c in ("smart", "center"))
    assert smart.tobytes() == centred.tobytes()
