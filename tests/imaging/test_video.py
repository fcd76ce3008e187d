import functools
import io
import random
import socket
from fractions import Fraction

import av
import numpy
import pytest
from PIL import Image, ImageDraw, ImageOps

from tests.imaging.pictures import is_near, middle, psnr, quadrants, scene, thumbnail
from tests.imaging.test_limits import is_an_accident, mutations
from tests.imaging.videos import (
    picture_track,
    repeated,
    video,
    with_sound,
    write_frames,
    write_silence,
)
from thumbtrio import Limits, RenderError, Specification, render
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.imaging import Conversion
from thumbtrio.rendering.imaging.decoders.video import open_decoder
from thumbtrio.rendering.imaging.profiles import HLG, PQ
from thumbtrio.rendering.protocol import Cause

PICTURE = quadrants((128, 96))
BLACK, WHITE, BLUE = (Image.new("RGB", PICTURE.size, name) for name in ("black", "white", "blue"))
ICON = [Specification(16, 16, "jpeg")]
KINDS = [
    ("mp4", "libx264"),
    ("mp4", "libx265"),
    ("mp4", "mpeg4"),
    ("mov", "libx264"),
    ("ipod", "libx264"),
    ("3gp", "h263"),
    ("matroska", "libx264"),
    ("webm", "libvpx"),
    ("webm", "libvpx-vp9"),
    ("avi", "mpeg4"),
    ("mpegts", "libx264"),
    ("mpeg", "mpeg1video"),
    ("vob", "mpeg2video"),
    ("mpeg2video", "mpeg2video"),
    ("asf", "wmv2"),
]


@functools.cache
def clip(container, codec):
    return video([BLACK] * 20 + [PICTURE] * 25 + [BLACK] * 5, container, codec)


def shows(source, expected=PICTURE):
    return psnr(thumbnail(source), expected) > 27


@pytest.mark.parametrize(("container", "codec"), KINDS)
def test_each_container_shows_its_picture_and_not_its_black_opening(container, codec):
    image = thumbnail(clip(container, codec))
    assert psnr(image, quadrants(image.size)) > 27


def test_a_picture_that_comes_after_seconds_of_sound():
    file = io.BytesIO()
    with av.open(file, "w", "vob") as output:
        sound = output.add_stream("mp2", 32000, layout="mono")
        picture = picture_track(output, PICTURE, "mpeg2video")
        write_silence(output, sound, seconds=4)
        write_frames(output, picture, [PICTURE] * 12, first=75)
    assert shows(file.getvalue())


def test_a_camcorders_transport_stream():
    assert shows(video([PICTURE] * 12, "mpegts", muxing={"mpegts_m2ts_mode": "1"}))


async def test_a_confined_process_gives_the_same_bytes_and_the_facts():
    sources = [clip(*kind) for kind in KINDS]
    async with open_render_pool(jobs=1, limits=Limits()) as pool:
        for source in sources:
            rendered = await pool.convert(source, ICON)
            assert list(rendered.results) == list(render(source, ICON))
            assert rendered.facts.kind == "video"


def titled():
    image = BLACK.copy()
    ImageDraw.Draw(image).text((52, 42), "Title")
    return image


@pytest.mark.parametrize("blank", [BLACK, WHITE, BLUE, titled()], ids=range(4))
@pytest.mark.parametrize("before", [0, 50, 90])
def test_blank_frames_are_passed_over(blank, before):
    assert shows(video([blank] * before + [PICTURE] * 10 + [blank] * (90 - before)))


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_a_clip_that_fades_in_from_its_only_key_frame(container):
    fade = [Image.blend(BLACK, PICTURE, step / 20) for step in range(20)]
    assert shows(video([BLACK] * 10 + fade + [PICTURE] * 30, container, key_every=250))


def test_a_wholly_blank_video_still_has_a_thumbnail():
    assert shows(video([BLACK] * 30), BLACK)
    assert shows(video([BLACK] * 40 + [BLUE] * 20), BLUE)
    assert shows(video([PICTURE]))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_it_is_turned_upright(degrees, is_mirrored):
    upright = PICTURE.rotate(degrees, expand=True)
    source = video([PICTURE] * 3, turn=(degrees, is_mirrored))
    assert shows(source, ImageOps.mirror(upright) if is_mirrored else upright)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize(("aspect", "width"), [(Fraction(3, 2), 192), (Fraction(3, 4), 96)])
def test_pixels_become_square(container, aspect, width):
    assert shows(video([PICTURE] * 12, container, aspect=aspect), quadrants((width, 96)))


@pytest.mark.parametrize("side", [32, 128])
@pytest.mark.parametrize(("container", "codec"), [("mpegts", "libx264"), ("vob", "mpeg2video")])
def test_interlacing_leaves_no_comb_or_ghost(container, codec, side):
    moments = [BLACK.copy(), BLACK.copy()]
    moments[0].paste("white", (0, 0, 32, 96))
    moments[1].paste("white", (0, 0, 96, 96))
    odd_rows = Image.frombytes("L", (1, 96), b"\0\xff" * 48).resize(PICTURE.size)
    woven = Image.composite(moments[1], moments[0], odd_rows)
    source = video([woven] * 12, container, codec, options={"flags": "+ildct+ilme"})
    image = thumbnail(source, side)
    assert psnr(image, moments[0].resize(image.size, Image.Resampling.LANCZOS)) > 30


@pytest.mark.parametrize("matrix", [1, 6, 9])
@pytest.mark.parametrize("levels", [1, 2], ids=["limited", "full"])
def test_the_named_matrix_and_range_are_used(matrix, levels):
    flat = Image.new("RGB", (64, 64), (40, 180, 60))
    source = video([flat], colorspace=matrix, color_range=levels)
    assert is_near(middle(thumbnail(source)), (40, 180, 60))


def test_high_definition_that_names_no_matrix_has_that_of_hd_television():
    flat = Image.new("RGB", (1280, 64), (40, 180, 60))
    frame = av.VideoFrame.from_image(flat).reformat(format="yuv444p", dst_colorspace="ITU709")
    misread = frame.reformat(format="rgb24", src_colorspace="ITU601").to_image()
    assert not is_near(middle(misread), (40, 180, 60), 8)
    assert is_near(middle(thumbnail(video([misread]))), (40, 180, 60))


@pytest.mark.parametrize(("transfer", "white"), [(PQ, 148), (HLG, 191)])
def test_reference_white_is_nearly_white(transfer, white):
    flat = Image.new("RGB", (64, 64), (white,) * 3)
    colours = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9}
    source = video([flat] * 2, "mov", "libx265", pix_fmt="yuv420p10le", **colours)
    assert is_near(middle(thumbnail(source, 16)), (243, 243, 243))


def test_sound_alone_fails_with_that_reason():
    with pytest.raises(RenderError, match="has no picture") as failure:
        thumbnail(with_sound())
    assert failure.value.cause is Cause.UNSUPPORTED


def test_cover_art_is_the_picture_only_if_nothing_else_is():
    cover = scene((300, 300))
    assert shows(with_sound(cover=cover, images=[PICTURE] * 5))
    assert shows(with_sound(cover=cover), cover)


def test_a_palette_is_not_lost():
    file, indexed = io.BytesIO(), PICTURE.quantize(4)
    colours = indexed.getpalette()[:12]
    palette = numpy.zeros((256, 4), numpy.uint8)
    palette[:4, 0], palette[:4, 1:] = 255, numpy.reshape(colours, (4, 3))
    with av.open(file, "w", "avi") as output:
        stream = picture_track(output, PICTURE, "rawvideo", pix_fmt="pal8")
        for number in range(10):
            frame = av.VideoFrame.from_ndarray((numpy.asarray(indexed), palette), "pal8")
            frame.pts = number
            output.mux(stream.encode(frame))
    assert shows(file.getvalue())


@pytest.mark.parametrize("reads", range(1, 5))
def test_a_failed_read_is_raised_as_it_is_and_not_printed(capfd, reads):
    class Failing(io.BytesIO):
        left = reads

        def read(self, length):
            self.left -= 1
            if self.left < 0:
                raise ConnectionResetError
            return super().read(length)

    source = repeated(video([scene((640, 480))], "mpegts", "mpeg2video"), "mp4", 50)
    capfd.readouterr()
    with pytest.raises(ConnectionResetError):
        open_decoder(Failing(source)).decode(1)
    assert capfd.readouterr() == ("", "")


def test_limits_are_checked_from_the_header():
    with pytest.raises(RenderError, match="128x96"):
        Conversion(clip("mp4", "libx264"), ICON, Limits(pixels=128 * 96 - 1))


class Counting(io.BytesIO):
    def __init__(self, data):
        super().__init__(data)
        self.blocks = set()

    def read(self, length):
        start, data = self.tell(), super().read(length)
        self.blocks.update(range(start >> 16, (self.tell() >> 16) + 1))
        return data


@pytest.mark.slow
@pytest.mark.parametrize("is_blank", [False, True])
@pytest.mark.parametrize(
    ("container", "muxing"),
    [
        ("mp4", None),  # Its index is at the end.
        ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("matroska", None),
        ("matroska", {"live": "1"}),
        ("matroska", "cut short"),
        ("avi", None),
        ("avi", "cut short"),
        ("mpegts", None),
        ("vob", None),
        ("asf", None),
    ],
    ids=str,
)
def test_a_long_video_is_read_in_a_few_places(container, muxing, is_blank):
    noise = random.Random(1)
    grain = [Image.frombytes("L", (640, 480), noise.randbytes(640 * 480)) for _ in range(4)]
    base = Image.new("RGB", (640, 480)) if is_blank else quadrants((640, 480))
    images = [Image.blend(base, each.convert("RGB"), 0.15) for each in grain]
    short = video(images, "mpegts", "mpeg2video", qmax=2)
    is_cut = muxing == "cut short"
    source = repeated(short, container, 80_000_000 // len(short), None if is_cut else muxing)
    file = Counting(source[: len(source) * 9 // 10] if is_cut else source)
    image = open_decoder(file).decode(8).image
    assert psnr(image, images[0].resize(image.size, Image.Resampling.BOX)) > 25
    assert len(file.blocks) < (200 if is_blank else 80 if is_cut else 24)


@pytest.mark.parametrize(
    "start", [b"", b"\0\0\0\x08free\n", b"\x1a\x45\xdf\xa3\n", b"\0\0\x01\xba\n"]
)
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, start):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(clip("mpegts", "libx264"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            "ffconcat version 1.0\nfile other.ts\n",
            playlist.format("other.ts"),
            playlist.format(f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"),
        ):
            (tmp_path / "list.mp4").write_bytes(start + text.encode())
            with pytest.raises(RenderError) as failure:
                render(tmp_path / "list.mp4", ICON)
            assert not failure.value.retryable
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_video_that_lost_its_index_is_damaged():
    source = clip("mp4", "libx264")
    with pytest.raises(RenderError, match="damaged") as failure:
        thumbnail(source[: source.index(b"moov") - 4])
    assert failure.value.cause is Cause.CORRUPT


@pytest.mark.slow
@pytest.mark.parametrize(("container", "codec"), KINDS)
def test_damage_gives_a_thumbnail_or_a_permanent_error(container, codec):
    source, outcomes = video([PICTURE] * 4, container, codec), set()
    at_the_end = (data[::-1] for data in mutations(source[::-1], 100))
    for data in (*mutations(source, 100), *at_the_end):
        try:
            render(data, ICON, limits=Limits(pixels=10**6))
            outcomes.add("rendered")
        except RenderError as error:
            is_ours = error.retryable or is_an_accident(error.__cause__)
            outcomes.add(repr(error) if is_ours else "refused")
    assert outcomes == {"rendered", "refused"}
