import pytest

from tests.broker.command import BrokerProcess


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Shared, so each test uses event types and queues of its own."""
    store = tmp_path_factory.mktemp("broker") / "new folder" / "broker.db"
    with BrokerProcess(store, "--delivery-limit", "2", "--prefetch", "5") as running:
        yield running
