import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pipeline.conftest import CAT, LAYOUT, ROOT, SMALL, TEMPLATE
from thumbtrio import Event, Specification
from thumbtrio.core.addresses import Resource, escape_path, unescape_path
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.eligibility import Eligibility, Refusal
from thumbtrio.pipeline.exclusions import Exclusions
from thumbtrio.pipeline.template import PathTemplate

PNG = LAYOUT.variants[0]


@pytest.mark.parametrize(
    ("address", "fields", "principal", "refusal"),
    [
        # Each row also breaks every later rule that it can, which shows the order.
        (" ", {"resource_identity": ""}, "us", Refusal.BLANK_ADDRESS),
        (7, {}, "us", Refusal.BLANK_ADDRESS),
        (ROOT, {"resource_identity": None}, "us", Refusal.BLANK_IDENTITY),
        (ROOT, {"generated_by_thumbnail_pipeline": True}, "us", Refusal.FOLDER),
        (ROOT + "x.folder", {}, "", Refusal.FOLDER),
        (ROOT + ".folder/a.jpg", {}, "", Refusal.FOLDER),
        (SMALL, {"generated_by_thumbnail_pipeline": True}, "us", Refusal.MARKED_GENERATED),
        (SMALL, {}, " us ", Refusal.OUR_PRINCIPAL),
        (SMALL + "?v=1", {}, "", Refusal.MATCHES_TEMPLATE),
        (ROOT + "v1.jpg/readme", {}, "", Refusal.NO_EXTENSION),
        (ROOT + "readme?as=a.jpg", {}, "", Refusal.NO_EXTENSION),
        ("https://photos.png", {}, "", Refusal.NO_EXTENSION),
        (ROOT + "a.heic", {}, "", Refusal.UNSUPPORTED_EXTENSION),
        (ROOT + "a.JPG?x=1", {"generated_by_thumbnail_pipeline": "true"}, "them", None),
        (ROOT + "a.ico#frag", {}, "", None),
    ],
)
def test_eligibility(address, fields, principal, refusal):
    message = {"resource_address": address, "resource_identity": "s", **fields}
    event = Event("omni.storage.created", message, principal_identity=principal)
    assert Eligibility(TEMPLATE, generated_principal="us").refusal(event) is refusal


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{resource_path}/{resource_filename", "brace"),
        ("{resource_path}/{{resource_filename}}", "brace"),
        ("{resource_path}/{}/{resource_filename}", "unknown variable"),
        ("https://t/{resource_relative_path}", "unknown variable"),
        ("{resource_path}/{Width}/{resource_filename}", "unknown variable: {Width}"),
        ("{resource_path}/thumb.png", "never share"),
        ("/thumbs/{resource_address_md5}", "URL with a host"),
        ("https://t/{resource_address_md5}/{width}{height}", "literal text"),
        ("{resource_path}{resource_filename}", "literal text"),
        ("{resource_path}/{resource_filename}", "the source itself"),
    ],
)
def test_bad_templates_are_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        PathTemplate.parse(text)


def test_every_variable():
    template = PathTemplate.parse(
        "https://t/{resource_address_md5}{resource_identity_md5}/{width}-{height}-{quality}.{output_encoding}"
    )
    assert template.render(
        Resource(CAT, " a "), Variant(Specification(1, 2, "jpg", quality=3))
    ) == ("https://t/929f659e814273b4a60e3e9fbb97e4490cc175b9c0f1b6a831c399e269772661/1-2-3.jpeg")
    assert TEMPLATE.render(Resource("HTTPS://S.example/c/x/../cat.jpg?v=1#f"), PNG) == SMALL


@pytest.mark.parametrize("address", ["cat.jpg", "mailto:cat.jpg", ROOT, "s3://bucket"])
def test_some_sources_have_no_destination(address):
    with pytest.raises(ValueError, match="the source"):
        TEMPLATE.render(Resource(address), PNG)


names = st.binary(min_size=1, max_size=251).map(
    lambda raw: (
        raw.replace(b"/", b"_").replace(b"\0", b"_").decode(errors="surrogateescape") + ".jpg"
    )
)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        names | names.map(lambda name: "x" * 245 + name[-10:]), min_size=2, max_size=2, unique=True
    )
)
def test_destinations_are_distinct_short_and_recognised(pair):
    mirroring = PathTemplate.mirroring("folder://source/", "folder://out/")
    for template in (TEMPLATE, mirroring):
        sources = [Resource("folder://source/d/" + escape_path(name)) for name in pair]
        first, second = (template.render(source, PNG) for source in sources)
        assert first != second
        assert template.matches(first)
        assert not template.matches(sources[0].address)
    assert len(unescape_path(first).rpartition("/")[2].encode(errors="surrogateescape")) <= 255


def test_a_key_that_would_be_too_long_is_shortened():
    template = PathTemplate.mirroring("s3://b/", "s3://b/.thumbs/")
    keys = [f"{'d' * 200}/" * 5 + name for name in ("1/a.jpg", "2/a.jpg")]
    first, second = (template.render(Resource("s3://b/" + key), PNG) for key in keys)
    assert first != second
    assert len(first.removeprefix("s3://b/")) <= 1024
    assert template.matches(first)


@pytest.mark.parametrize(
    ("glob", "excluded", "kept"),
    [
        (
            "-",
            ".git/a.jpg d/.cache/ ._a.jpg d/@eaDir/a.jpg #recycle/a.jpg",
            ".a.jpg d.x/a.jpg a._b.jpg",
        ),
        ("*.png", "a.png d/e/a.png", "a.jpg a.png.jpg"),
        ("raw", "raw/ raw/a.jpg d/raw/e/a.jpg", "raw.jpg draw/a.jpg"),
        ("a.jpg/", "a.jpg/b.jpg", "a.jpg"),
        ("raw/*", "raw/a.jpg raw/d/a.jpg", "d/raw/a.jpg"),
        ("./raw/**", "raw/a.jpg raw/d/a.jpg", "d/raw/a.jpg"),
        ("/raw", "raw/a.jpg", "d/raw/a.jpg"),
        ("**/raw/*.jpg", "raw/a.jpg d/raw/a.jpg", "raw/a.png"),
    ],
)
def test_exclusions(glob, excluded, kept):
    excludes = Exclusions(ROOT, [glob])
    paths = f"{excluded} {kept}".split()
    assert [path for path in paths if excludes(ROOT + escape_path(path))] == excluded.split()
