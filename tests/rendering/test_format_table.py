"""The table of source formats, and the manual's account of it."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.imaging.pictures import saved, scene
from thumbtrio.rendering.formats import BY_EXTENSION, FORMATS, find_format

MANUAL = (Path(__file__).parents[2] / "docs/rendering.md").read_text()
INPUTS = MANUAL.partition("\n## Inputs\n")[2].partition("\n#")[0]


def test_the_manual_lists_every_extension_under_its_kind():
    listed = [
        (extension, kind, in_part)
        for kind, *cells in re.findall(r"^\| `(\w+)` \|(.*)\|(.*)\|$", INPUTS, re.MULTILINE)
        for in_part, cell in zip((False, True), cells, strict=True)
        for extension in cell.split()
    ]
    assert sorted(listed) == sorted((e, f.kind, f.in_part) for e, f in BY_EXTENSION.items())


def test_the_manual_describes_every_format():
    cells = re.findall(r"^\| ([A-Z][^|]*) \|", INPUTS, re.MULTILINE)
    described = {name for cell in cells for name in cell.split(", ")} - {"Format", "Kind", "PSB"}
    assert described == {"Video" if f.kind == "video" else f.name for f in FORMATS}


def test_each_extension_has_one_format_and_each_format_a_decoder():
    assert sum(len(format.extensions) for format in FORMATS) == len(BY_EXTENSION)
    assert all(find_spec(f"thumbtrio.rendering.imaging.decoders.{f.decoder}") for f in FORMATS)


@pytest.mark.parametrize("name", ["JPEG", "PNG"])
def test_no_extension_hides_a_common_picture(name):
    data = saved(scene((8, 8)), name)
    assert {find_format(data, extension).name for extension in BY_EXTENSION} == {name}


def test_the_extension_decides_between_formats_that_share_a_signature():
    data = saved(scene((8, 8)), "TIFF")
    assert [find_format(data, e).name for e in ("", "tif", "nef")] == ["TIFF", "TIFF", "Raw"]
