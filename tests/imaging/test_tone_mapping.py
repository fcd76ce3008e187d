import colorsys
import math

import numpy
import pytest
from PIL import Image

from tests.imaging.pictures import is_near, psnr, scene
from thumbtrio.rendering.imaging.colour import to_srgb
from thumbtrio.rendering.imaging.primaries import DISPLAY_P3, REC_709, REC_2020, to_rec_709
from thumbtrio.rendering.imaging.profiles import HLG, LINEAR, PQ, profile_for
from thumbtrio.rendering.imaging.tone_mapping import tone_mapped

# From ITU-R BT.2408: the signals for black, an 18% grey card, reference white, and the most.
LEVELS = {PQ: (0, 0.38, 0.58, 1), HLG: (0, 0.38, 0.75, 1), LINEAR: (0, 26 / 203, 1, 50)}


def mapped(pixels, *arguments, **options):
    image = tone_mapped(numpy.array([pixels], numpy.float32), *arguments, **options)
    return [image.getpixel((x, 0)) for x in range(image.width)]


@pytest.mark.parametrize("transfer", LEVELS)
@pytest.mark.parametrize("primaries", [REC_709, REC_2020, DISPLAY_P3])
def test_reference_levels(transfer, primaries):
    black, grey, white, peak = mapped(LEVELS[transfer], transfer, primaries)
    assert (black, peak) == ((0, 0, 0), (255, 255, 255))
    assert is_near(grey, (100, 100, 100), 2)
    assert 240 <= min(white) == max(white) < 250


def test_highlights_stay_apart_and_in_order():
    levels = [pixel[0] for pixel in mapped([0.5, 0.8, 1, 1.5, 3, 50])]
    assert levels == sorted(set(levels))


def test_a_picture_with_no_highlights_is_only_encoded():
    assert mapped([(1, 1, 1), (0.9, 0.5, 0.18)]) == [(255, 255, 255), (243, 188, 118)]


@pytest.mark.parametrize("gain", [1, 2, 4, 16])
def test_a_bright_colour_keeps_its_hue(gain):
    [pixel] = mapped([(gain, 0.3 * gain, 0.05 * gain)])
    light = [((level / 255 + 0.055) / 1.055) ** 2.4 for level in pixel]
    hue, saturation, _ = colorsys.rgb_to_hsv(*light)
    assert hue == pytest.approx(colorsys.rgb_to_hsv(1, 0.3, 0.05)[0], abs=0.005)
    assert saturation > 0.3


def test_the_matrix_is_the_one_in_bt_2087():
    published = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
    assert numpy.allclose(to_rec_709(REC_2020), published, atol=1e-4)


@pytest.mark.parametrize("primaries", [2, (0,) * 8, (0.3,) * 8, (math.nan,) * 8, (math.inf,) * 8])
def test_impossible_primaries_count_as_srgb(primaries):
    assert mapped([(0.9, 0.5, 0.18)], LINEAR, primaries) == [(243, 188, 118)]


@pytest.mark.filterwarnings("error")
def test_nan_and_infinity_spoil_no_neighbour():
    levels = [pixel[0] for pixel in mapped([math.nan, -math.inf, math.inf, 0.18])]
    assert levels == [0, 0, 255, 118]


def test_integers_fill_their_bits():
    image = tone_mapped(numpy.full((1, 1, 2), (389, 512), numpy.uint16), PQ, bits=10)
    assert is_near(image.getpixel((0, 0)), (100, 100, 100, 128), 1)


def test_reducing_first_gives_the_same_picture():
    samples = numpy.asarray(scene((403, 302))) / 400
    whole = tone_mapped(samples, PQ).reduce(4)
    assert psnr(tone_mapped(samples, PQ, reduction=4), whole) > 38


def test_hidden_colours_do_not_bleed():
    assert mapped([(0.18, 0, 0, 1), (0, 9, 0, 0)], reduction=2) == [(118, 0, 0, 128)]


@pytest.mark.parametrize(("transfer", "level"), [(LINEAR, 188), (4, 129), (5, 106), (1, 128)])
def test_a_named_transfer_counts(transfer, level):
    grey = to_srgb(Image.new("RGB", (1, 1), (128,) * 3), profile_for(REC_709, transfer))
    assert is_near(grey.getpixel((0, 0)), (level,) * 3, 1)
