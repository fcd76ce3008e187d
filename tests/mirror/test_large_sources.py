"""A video costs a few megabytes of reading, however large it is."""

import pytest
from PIL import Image

import thumbtrio
from tests.imaging.videos import write_padded
from tests.support import BLUE, colour_of

LIMIT = 2 * 2**20


@pytest.fixture
def film(library):
    with open(library.source / "film.mp4", "wb") as file:
        write_padded(file, Image.new("RGB", (64, 48), BLUE), 20 * 2**30)
    return library.source / "film.mp4"


def test_render_reads_a_path_or_a_file_in_part(film):
    wanted, limits = [thumbtrio.Specification(32, 32)], thumbtrio.Limits(source_bytes=LIMIT)
    with open(film, "rb") as file:
        [thumbnail] = thumbtrio.render(file, wanted, limits=limits)
    assert (thumbnail.width, thumbnail.height) == (32, 24)
    assert thumbtrio.render(film, wanted, limits=limits) == [thumbnail]


@pytest.mark.slow
def test_a_folder_renders_it_once_under_any_name(library, film):
    limit = "--max-source-bytes", str(LIMIT)
    assert library.sync(*limit) == {"generated": 1}
    assert colour_of(library.thumbnail("film.mp4")) == BLUE
    film.touch()
    assert library.sync(*limit) == {"unchanged": 1}
    film.rename(film.with_name("film"))
    assert library.sync(*limit) == {"reused": 1, "removed": 1}
