from tests.mirror.conftest import library as library
