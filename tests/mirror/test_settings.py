"""What is remembered, and named variants."""

import pytest
from PIL import Image

import thumbtrio
from tests.imaging.videos import video
from tests.mirror.library import photo
from tests.support import BLUE
from thumbtrio.core.errors import UsageError

CONFIG = """\
exclude = ["raw/"]
quality = 70

[variants.avatar]
size = "96x96"
crop = "smart"
format = ["avif", "jpeg"]

[variants.card]
size = "400x"
"""


def made(library):
    """The format and size of every thumbnail."""
    found = {}
    for path in library.written():
        with Image.open(path) as image:
            found[str(path.relative_to(library.out))] = image.format, *image.size
    return found


def config(library, text):
    (library.base / "config.toml").write_bytes(text.encode())
    return "--config", library.base / "config.toml"


def thumbnail_counts(library):
    return library.result["thumbnails_removed"], library.result["thumbnails_kept"]


def test_a_flag_keeps_its_last_value_and_what_is_no_longer_asked_for_stays(library):
    for name in "a.jpg", "changed.jpg", "gone.jpg":
        library.add(name)
    library.sync("--size", "256", "--size", "1600")
    assert library.sync() == {"unchanged": 3}
    assert library.status("--size", "64").pending == 3
    assert library.sync("--size", "256") == {"unchanged": 3}
    assert (thumbnail_counts(library), len(library.thumbnails("1600x1600"))) == ((0, 3), 3)

    library.add("changed.jpg", photo(BLUE))
    (library.source / "gone.jpg").unlink()
    for flags in ["--dry-run"], []:
        assert library.sync(*flags) == {"generated": 1, "unchanged": 1, "removed": 1}
        assert thumbnail_counts(library) == (3, 1)
    assert library.thumbnails("1600x1600") == {"a.jpg"}
    for flags in ["--dry-run"], []:
        assert library.sync("--prune", *flags) == {"unchanged": 2}
        assert thumbnail_counts(library) == (1, 0)
    assert not (library.out / "1600x1600").exists()


@pytest.mark.slow
def test_the_summary_says_what_is_kept_and_reset_goes_back_to_the_defaults(library):
    library.add("a.jpg")
    library.add("b.png")
    library.sync("--size", "64", "--include", "*.jpg")
    done = library.run("sync", "--reset")
    assert (done.returncode, "no longer asked for: 1 (--prune" in done.stdout) == (0, True)
    assert library.thumbnails() == library.thumbnails("512x512") == {"a.jpg", "b.png"}
    assert library.thumbnails("64x64") == {"a.jpg"}


@pytest.mark.slow
def test_kinds_are_remembered_and_one_that_is_left_out_loses_its_thumbnails(library):
    library.add("trips/a.jpg")
    library.add("trips/b.MP4", video([Image.new("RGB", (64, 48), BLUE)] * 3))
    assert library.sync() == {"generated": 2}
    line = library.ls()["trips/b.MP4"]
    assert (line["kind"], line["width"], bool(line["thumbhash"])) == ("video", 64, True)
    library.sync("--kinds", "image,raw")
    library.sync()
    assert library.thumbnails() == {"trips/a.jpg"}
    assert library.ls()["trips/b.MP4"]["reason"] == "--kinds leaves out its kind, video"
    thumbtrio.sync(library.source, kinds=["video"])
    assert library.thumbnails() == {"trips/b.MP4"}
    refused = library.run("sync", "--kinds", "film")
    assert (refused.returncode, "image, raw, video, document" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_an_old_thumbnail_goes_only_once_its_successor_exists(library):
    library.add("a.jpg")
    library.sync("--size", "256")
    library.add(".thumbs/256x256/a.jpg.png", b"in the way")
    assert library.sync("--format", "png", "--prune") == {"failed": 1}
    assert library.thumbnail("a.jpg").exists()
    (library.out / "256x256/a.jpg.png").unlink()
    written = library.written()
    assert library.sync("--format", "webp", "--quality", "9", "--max-decoded-pixels", "1") == {
        "failed": 1
    }
    assert library.written() == written


def test_a_dry_run_creates_nothing(library):
    library.add("a.jpg")
    assert library.sync("--dry-run", "--size", "64") == {"generated": 1}
    assert [path.name for path in library.base.rglob("*")] == ["photos", "a.jpg"]


def test_variants_from_a_file_are_remembered_and_flags_beat_them(library):
    library.add("trips/a.jpg")
    library.add("raw/b.jpg")
    as_windows_saves_it = "\ufeff" + CONFIG.replace("\n", "\r\n")
    assert library.sync(*config(library, as_windows_saves_it)) == {"generated": 1}
    assert made(library) == {
        "avatar/trips/a.jpg.avif": ("AVIF", 96, 96),
        "avatar/trips/a.jpg.jpeg": ("JPEG", 96, 96),
        "card/trips/a.jpg.webp": ("WEBP", 400, 267),
    }
    assert library.sync() == library.sync(*config(library, CONFIG)) == {"unchanged": 1}
    assert library.sync(*config(library, CONFIG), "--format", "png", "--prune") == {"generated": 1}
    assert made(library).keys() == {"avatar/trips/a.jpg.png", "card/trips/a.jpg.png"}


def test_every_size_and_format_that_is_given_is_made(library):
    library.add("a.jpg")
    sizes = "--size", "x100", "--size", "8192x"
    library.sync(*sizes, "--format", "png", "--format", "jpg")
    assert made(library) == {
        f"{folder}/a.jpg.{kind.lower()}": (kind, *size)
        for folder, size in (("x100", (150, 100)), ("8192x", (600, 400)))
        for kind in ("PNG", "JPEG")
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("qualty = 3", "qualty: unknown key; the nearest is 'quality'"),
        ("[variants.a]\nsize = 9\nfromat = 'png'", "variants.a.fromat: .* nearest is 'format'"),
        ("[variant.a]\nsize = 9", "nearest is 'variants'"),
        ("[variants.a]\nsize = 9\nexclude = 'raw'", "put it at the top"),
        ("[variants.a]\nformat = 'png'", "variant a: it needs one size"),
        ("[variants.'../a']\nsize = 9", "cannot name a variant"),
        ("webhook = 'http://localhost'", "give --webhook"),
        ("mode = 644", "in quotes"),
        ("exclude = [true]", "expected text"),
        ("[exclude]\nraw = 1", "expected text"),
        ("size = '8193'", "8192"),
        ("size = ", "not valid TOML.*line 1|not valid TOML.*end of document"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_nothing_is_made(library, text, message):
    with pytest.raises(UsageError, match=message):
        library.sync(*config(library, text))
    assert not library.out.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quality 10 --quality 20", "expected one value"),
        ("--crop smart --transform fit", "--crop has no effect"),
        ("--crop smart --size 400x", "--crop has no effect"),
        ("--size 400x --transform crop", "free side"),
    ],
)
def test_no_flag_is_dropped_in_silence(library, flags, message):
    with pytest.raises(UsageError, match=message):
        library.sync(*flags.split())


def test_a_crop_alone_crops_whether_or_not_the_default_transform_was_spelled_out(library):
    library.add("a.jpg")
    library.sync("--size", "64", "--transform", "thumbnail")
    assert library.sync("--crop", "smart") == {"generated": 1}
    assert made(library) == {"64x64/a.jpg.webp": ("WEBP", 64, 64)}
