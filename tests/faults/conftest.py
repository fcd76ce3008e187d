from tests.mirror.conftest import library  # noqa: F401
