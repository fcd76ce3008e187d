import pytest

from thumbtrio.core.addresses import canonical, is_below
from thumbtrio.core.errors import UsageError
from thumbtrio.core.logs import printable
from thumbtrio.core.settings import boolean, byte_size, duration, load, sizes
from thumbtrio.mirror.settings import WatchSettings


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (sizes, "256X128", ((256, 128),)),
        (sizes, "256, 512 x 384", ((256, 256), (512, 384))),
        (sizes, "64\u00d748px", ((64, 48),)),
        (boolean, "True", True),
        (boolean, "0", False),
        (duration(), "1.5 H", 5400),
        (duration("ms"), "250", 0.25),
        (byte_size, "2 MiB", 2 * 2**20),
    ],
)
def test_settings_as_people_type_them(parse, text, value):
    assert parse(text) == value


def test_every_bad_setting_is_named_at_once():
    flags = {"--size": ["0x5"], "--format": ["tiff"], "--quality": ["101"]}
    with pytest.raises(UsageError) as refusal:
        load(WatchSettings, flags, {"MAX_SOURCE_BYTES": "lots", "NACK_REDELIVERY_DELAY_SECS": "0"})
    names = [problem.partition(":")[0] for problem in refusal.value.args]
    assert names == [*flags, "MAX_SOURCE_BYTES", "NACK_REDELIVERY_DELAY_SECS"]


def test_a_flag_beats_a_variable_and_a_blank_variable_is_unset():
    environment = {"MAX_SOURCE_BYTES": "1", "MAX_DECODED_PIXELS": " 7\r", "RENDER_TIMEOUT": ""}
    limits = load(WatchSettings, {"--max-source-bytes": ["2"]}, environment).mirror.work.limits
    assert (limits.source_bytes, limits.pixels, limits.seconds) == (2, 7, 60)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (" x-store://h/a b/(\u00e9)[1].png ", "x-store://h/a%20b/(%C3%A9)%5B1%5D.png"),
        ("HTTPS://[::1]:443/a/./b/../c|%7c", "https://[::1]/a/c%7C%7c"),
        (" not a url ", "not a url"),
    ],
)
def test_canonical_addresses(address, expected):
    assert canonical(address) == expected


@pytest.mark.parametrize(
    "escape", ["2/a", "/../x", "/%2e%2e/x", "/..%2Fx", "/..%5Cx", "?/a", "#/a"]
)
def test_no_spelling_escapes_a_prefix(escape):
    assert is_below("s3://h/c/d/a", "s3://h/c")
    assert not is_below("s3://h/c" + escape, "s3://h/c")


def test_a_name_cannot_drive_the_terminal():
    assert printable("\u00e9\n\x1b[2J\x9b\u202e\udcff") == "\u00e9\\n\\x1b[2J\\x9b\\u202e\\xff"
