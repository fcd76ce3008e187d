"""A settings class refuses in Python what it refuses as text."""

import math

import attrs
import pytest

from thumbtrio import ConsumeSettings, Limits
from thumbtrio.brokers.policy import QueuePolicy

FIELDS = [
    pytest.param(settings_class, field.name, id=field.name)
    for settings_class in (ConsumeSettings, Limits, QueuePolicy)
    for field in attrs.fields(settings_class)
]


@pytest.mark.parametrize(("settings_class", "name"), FIELDS)
def test_every_field_refuses_nonsense_by_name(settings_class, name):
    for value in (-1, math.nan, -math.inf, "x", "5", True, [1]):
        with pytest.raises((TypeError, ValueError), match=f"^{name}: expected"):
            settings_class(**{name: value})


@pytest.mark.parametrize(
    ("settings_class", "name", "value", "error"),
    [
        (ConsumeSettings, "max_concurrent", 0, ValueError),
        (ConsumeSettings, "max_concurrent", 1.5, ValueError),
        (ConsumeSettings, "max_concurrent", math.inf, ValueError),
        (ConsumeSettings, "nack_delay", None, TypeError),
        (Limits, "seconds", 0, ValueError),
        (Limits, "source_bytes", 0, ValueError),
        (QueuePolicy, "prefetch", 65536, ValueError),
        (QueuePolicy, "prefetch", None, TypeError),
    ],
)
def test_bounds_hold_in_python(settings_class, name, value, error):
    with pytest.raises(error, match=name):
        settings_class(**{name: value})


def test_values_that_make_sense_are_kept():
    assert repr(Limits(pixels=50e6).pixels) == "50000000"
    assert Limits(seconds=math.inf).seconds == math.inf
    assert ConsumeSettings(nack_delay=0, cleanup_timeout=0).nack_delay == 0
    assert QueuePolicy(delivery_limit=0, message_ttl=None).message_ttl is None
