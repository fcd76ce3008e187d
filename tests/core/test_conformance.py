import pytest

from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.storage.folder import open_folder
from thumbtrio.testing import LedgerConformance, MemoryStorage, StorageConformance


@pytest.fixture
def root():
    return "folder://test/"


class TestMemoryStorage(StorageConformance):
    @pytest.fixture(params=[False, True])
    def storage(self, request):
        return MemoryStorage(content_identities=request.param)


class TestFolderStorage(StorageConformance):
    @pytest.fixture
    async def storage(self, tmp_path, root):
        async with open_folder(tmp_path, root, allow_empty=True) as storage:
            await storage.prepare_to_write()
            yield storage


class TestSqliteLedger(LedgerConformance):
    @pytest.fixture(params=["memory", "file"])
    async def associations(self, request, tmp_path):
        path = tmp_path / "records.db" if request.param == "file" else None
        async with open_sqlite_ledger(path) as ledger:
            yield ledger
