import pytest

from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.testing import LedgerConformance, MemoryStorage, StorageConformance


@pytest.fixture
def root():
    return "folder://test/"


class TestMemoryStorage(StorageConformance):
    @pytest.fixture(params=[False, True])
    def storage(self, request):
        return MemoryStorage(content_identities=request.param)


class TestSqliteLedger(LedgerConformance):
    @pytest.fixture(params=["memory", "file"])
    async def associations(self, request, tmp_path):
        path = tmp_path / "records.db" if request.param == "file" else None
        async with open_sqlite_ledger(path) as ledger:
            yield ledger
