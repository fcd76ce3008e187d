import struct

import pytest
from PIL import Image

from tests.imaging.pictures import opened, saved, scene
from thumbtrio import Format, Specification, render
from thumbtrio.rendering.imaging import encoders
from thumbtrio.rendering.signature import is_signed, signed

pytestmark = pytest.mark.parametrize("format", Format)


def picture(mode):
    image = scene((33, 21)).convert(mode)
    if mode == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


def made(format, mode="RGB"):
    [thumbnail] = render(saved(picture(mode)), [Specification(40, 40, format)])
    return thumbnail.data


def test_any_change_to_a_thumbnail_shows(format):
    for data in made(format), signed(format.value.encode()):
        assert is_signed(data)
        assert not is_signed(data + b"\0")
        for at, byte in enumerate(data):
            assert not is_signed(data[:at])
            assert not is_signed(data[:at] + bytes([byte ^ 1]) + data[at + 1 :])


def test_a_thumbnail_that_an_editor_saved_again_is_not_ours(format):
    assert not is_signed(saved(opened(made(format)), format.name))


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_signature_changes_nothing_that_a_reader_sees(format, mode, monkeypatch):
    data = made(format, mode)
    monkeypatch.setattr(encoders, "sign", lambda file, _: file)
    image, plain = opened(data), opened(made(format, mode))
    opened(data).verify()
    assert (image.tobytes(), getattr(image, "n_frames", 1)) == (plain.tobytes(), 1)
    assert image.info | {"version": None} == plain.info | {"version": None}


def test_a_signed_file_is_framed_as_its_format_requires(format):
    data = made(format)
    match format:
        case Format.JPEG:
            assert (data[6:10], data[20:22], data[-2:]) == (b"JFIF", b"\xff\xef", b"\xff\xd9")
        case Format.PNG:
            assert data[-8:-4] == b"IEND"
        case Format.GIF:
            assert (data[:6], data[-1:]) == (b"GIF89a", b";")
        case Format.WEBP:
            assert struct.unpack_from("<I4x4s", data, 4) == (len(data) - 8, b"VP8X")
            assert len(data) % 2 == 0
        case Format.AVIF:
            boxes = []
            while data:
                length, name = struct.unpack_from(">I4s", data)
                assert 8 <= length <= len(data)
                boxes.append(name)
                data = data[length:]
            assert boxes == [b"ftyp", b"meta", b"mdat", b"free"]
