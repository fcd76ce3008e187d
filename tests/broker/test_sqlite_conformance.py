import pytest

from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.testing.conformance.broker import BrokerSuite


class TestInMemory(BrokerSuite):
    @pytest.fixture
    async def broker(self, policy, virtual_time):
        async with open_sqlite_broker(None, policy) as broker:
            yield broker


@pytest.mark.slow
class TestOnDisk(BrokerSuite):
    @pytest.fixture
    async def broker(self, policy, tmp_path):
        async with open_sqlite_broker(tmp_path / "broker.db", policy) as broker:
            yield broker
