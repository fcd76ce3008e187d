"""Fakes, fault injection and conformance suites. `plugin` offers them to pytest as fixtures."""

from typing import TYPE_CHECKING

from thumbtrio.core.exports import lazily

if TYPE_CHECKING:
    from thumbtrio.testing.brokers import RealBroker as RealBroker
    from thumbtrio.testing.brokers import open_fake_broker as open_fake_broker
    from thumbtrio.testing.brokers import open_real_broker as open_real_broker
    from thumbtrio.testing.brokers import run_until_idle as run_until_idle
    from thumbtrio.testing.client import FakeClient as FakeClient
    from thumbtrio.testing.conformance.associations import (
        AssociationsConformance as AssociationsConformance,
    )
    from thumbtrio.testing.conformance.associations import LedgerConformance as LedgerConformance
    from thumbtrio.testing.conformance.broker import BrokerSuite as BrokerSuite
    from thumbtrio.testing.conformance.broker import Feature as Feature
    from thumbtrio.testing.conformance.storage import StorageConformance as StorageConformance
    from thumbtrio.testing.faults import Faults as Faults
    from thumbtrio.testing.rendering import FakeRenderer as FakeRenderer
    from thumbtrio.testing.storage import MemoryStorage as MemoryStorage

# Loaded on first use: pytest imports this package in every run, whatever is being tested.
_EXPORTS = {
    "brokers": ("RealBroker", "open_fake_broker", "open_real_broker", "run_until_idle"),
    "client": ("FakeClient",),
    "conformance.associations": ("AssociationsConformance", "LedgerConformance"),
    "conformance.broker": ("BrokerSuite", "Feature"),
    "conformance.storage": ("StorageConformance",),
    "faults": ("Faults",),
    "rendering": ("FakeRenderer",),
    "storage": ("MemoryStorage",),
}
if not TYPE_CHECKING:  # A type checker would take it to allow any name.
    __all__, __getattr__, __dir__ = lazily(globals(), _EXPORTS)
