import random
from importlib import import_module
from importlib.util import find_spec

import pytest
from PIL import Image

from tests.imaging.pictures import psnr, scene
from thumbtrio.rendering.imaging.colour import on_white

LIBRARIES = {"cykooz": "cykooz_resizer", "pic_scale": "pic_scale"}


@pytest.fixture(params=[name for name, library in LIBRARIES.items() if find_spec(library)])
def resizer(request):
    return import_module(f"thumbtrio.rendering.imaging.resizers.{request.param}")


@pytest.mark.parametrize("piece_pixels", [9000, 2**20], ids=["in pieces", "whole"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "CMYK"])
def test_any_region_at_any_size_matches_pillow(resizer, monkeypatch, mode, piece_pixels):
    monkeypatch.setattr(resizer, "PIECE_PIXELS", piece_pixels)
    dice, whole = random.Random(1), scene((200, 300)).convert(mode)
    if mode == "RGBA":
        whole.paste((0, 255, 0, 0), (0, 100, 90, 200))  # A hidden colour, which must not bleed.

    def span(side, pick):
        start = dice.choice([0, pick(0, side - 1)])
        return start, dice.choice([side - start, pick(1, side - start)])

    for _ in range(150):
        image = whole.crop((0, 0, dice.choice([1, 3, 200, 200]), dice.choice([1, 2, 300, 300])))
        pick, kernel = (
            dice.choice([dice.randint, dice.uniform]),
            dice.choice(["bilinear", "lanczos"]),
        )
        (left, width), (top, height) = span(image.width, pick), span(image.height, pick)
        size = dice.choice([1, dice.randint(2, 60), 250]), dice.choice([1, dice.randint(2, 150)])
        edges = left, top, left + width, top + height
        method = Image.Resampling[kernel.upper()]
        # Whether pixels just outside the region count is each library's choice.
        exact = image.resize(size, method, edges), image.crop(edges).resize(size, method)
        resized = resizer.convolve(image, (left, top, width, height), size, kernel)
        best = max(psnr(on_white(resized), on_white(each)) for each in exact)
        assert best > 40, (image.size, edges, size, kernel)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "CMYK"])
def test_a_flat_colour_stays_exactly_the_same(resizer, mode):
    for level in range(0, 256, 15):
        image = Image.new("L", (64, 64), level).convert(mode)
        resized = resizer.convolve(image, (0, 0, 64, 64), (24, 24), "lanczos")
        assert resized.tobytes() == image.crop((0, 0, 24, 24)).tobytes()
