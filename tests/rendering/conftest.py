import pytest

from tests.rendering import faulty


@pytest.fixture
def faulty_decoder(tmp_path_factory, monkeypatch):
    faulty.install(tmp_path_factory.mktemp("faulty"), monkeypatch)
