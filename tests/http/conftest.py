import pytest

from tests.http.origin import TOKEN, Origin
from tests.mirror.conftest import library as library
from tests.mirror.conftest import mount as mount


@pytest.fixture
def serve(library, monkeypatch):
    """Starts `watch --http` on the library, with any further flags."""
    monkeypatch.setenv("THUMBTRIO_HTTP_TOKEN", TOKEN)
    origins = []

    def start(*flags):
        process = library.start("watch", "--http", "0", "--jobs", "1", *flags)
        origins.append(Origin(process, library.log))
        return origins[-1]

    yield start
    for origin in origins:
        origin.close()
        assert "Traceback" not in origin.log.read_text(), origin.log.read_text()
