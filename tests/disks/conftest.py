import os
import tempfile
from pathlib import Path

import pytest

from tests.disks.folders import OUT, SOURCE
from tests.disks.mounts import mount as mount
from thumbtrio.storage.folder import open_folder, open_output_folder


@pytest.fixture
def base():
    """Other users can reach it, unlike `tmp_path`."""
    umask = os.umask(0o022)
    path = Path(tempfile.mkdtemp()).resolve()
    path.chmod(0o755)
    (path / "photos").mkdir()
    yield path
    os.umask(umask)
    os.spawnlp(os.P_WAIT, "chmod", "chmod", "-R", "u+rwx", path)
    os.spawnlp(os.P_WAIT, "rm", "rm", "-rf", path)  # shutil.rmtree recurses.


@pytest.fixture
def photos(base):
    return base / "photos"


@pytest.fixture
def out(base):
    return base / "out"


@pytest.fixture
async def sources(photos):
    async with open_folder(photos, SOURCE) as storage:
        yield storage


@pytest.fixture
async def outputs(out):
    async with open_output_folder(out, OUT) as storage:
        await storage.prepare()
        yield storage
