import io

import pytest

from tests.imaging.pictures import opened, psnr, saved, scene
from thumbtrio import Limits, RenderError, Specification, render
from thumbtrio.rendering.protocol import Cause

SOURCE = saved(scene(), "JPEG")
ICON = [Specification(8, 8)]


def test_a_source_is_bytes_a_path_or_a_file(tmp_path):
    path = tmp_path / "photo"
    path.write_bytes(SOURCE)
    exact = Limits(source_bytes=len(SOURCE))
    with path.open("rb") as file:
        for source in path, file, io.BytesIO(SOURCE), bytearray(SOURCE), memoryview(SOURCE):
            assert render(source, iter(ICON), limits=exact) == render(SOURCE, ICON)
        assert not file.closed
    with pytest.raises(FileNotFoundError):
        render(tmp_path / "absent", ICON)


def test_a_source_over_the_limit_is_not_read_to_its_end(tmp_path):
    class Counting(io.BytesIO):
        bytes_read = 0

        def read(self, size=-1):
            data = super().read(size)
            self.bytes_read += len(data)
            return data

    file, path = Counting(SOURCE), tmp_path / "photo"
    path.write_bytes(SOURCE)
    for source in file, path:
        with pytest.raises(RenderError, match=f"{len(SOURCE):,} bytes") as raised:
            render(source, ICON, limits=Limits(source_bytes=100))
        assert raised.value.cause is Cause.OVER_LIMIT
    assert file.bytes_read <= 101


def test_avif_keeps_alpha_and_gets_better_with_quality():
    picture = scene((128, 96))
    picture.putalpha(scene((128, 96)).getchannel("G"))
    wanted = [Specification(128, 128, "avif", quality=quality) for quality in (1, 50, 85, 100)]
    images = [opened(thumbnail.data) for thumbnail in render(saved(picture), wanted)]
    scores = [psnr(image, picture) for image in images]
    assert scores == sorted(set(scores))
    assert psnr(images[2].getchannel("A"), picture.getchannel("A")) > 38
    with pytest.raises(ValueError, match="quality"):
        Specification(8, 8, "avif", quality=0)
