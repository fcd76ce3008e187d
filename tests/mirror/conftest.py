import subprocess

import pytest

from tests.disks.mounts import mount as mount
from tests.mirror.library import Library
from tests.mirror.receiver import receiver as receiver


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    library = Library(tmp_path)
    yield library
    library.stop()
    subprocess.run(["chmod", "-R", "u+rwX", tmp_path], check=True)
