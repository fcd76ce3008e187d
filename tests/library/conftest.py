import threading

import psutil
import pytest

from tests.support import picture


def add_pictures(folder, count):
    """Each has bytes of its own, so none is reused."""
    folder.mkdir(parents=True, exist_ok=True)
    data = picture()
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(data + b"%d" % number)
    return folder


def running():
    """Child processes and threads, but for Trio's idle ones, which end by themselves."""
    threads = {thread for thread in threading.enumerate() if "Trio" not in thread.name}
    return {*psutil.Process().children(), *threads}


@pytest.fixture
def photos(tmp_path):
    return add_pictures(tmp_path / "photos", 2)


@pytest.fixture(autouse=True)
def leaves_nothing_running():
    before = running()
    yield
    assert running() <= before
