import os
from importlib.util import find_spec
from unittest import mock

import pytest

from tests.fleet import servers
from tests.fleet.deployment import Bucket, Deployment
from tests.mirror.receiver import receiver as receiver
from thumbtrio.runtime.bridge import open_bridge
from thumbtrio.storage.s3 import open_s3


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def installed(program):
    require((servers.PREFIX / "bin" / program).exists(), f"no {program}: run .ci/servers")


@pytest.fixture(autouse=True, scope="package")
def _no_real_aws():
    """Whatever a test forgets, no client finds a real account or endpoint."""
    [closed_port] = servers.free_ports(1)
    environment = servers.aws_environment(f"http://{servers.HOST}:{closed_port}")
    with mock.patch.dict(os.environ, environment, clear=True):
        yield


@pytest.fixture(scope="package")
def rabbitmq(tmp_path_factory):
    installed("rabbitmq-server")
    with servers.run_rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture(scope="package")
def seaweedfs(tmp_path_factory):
    installed("weed")
    with servers.run_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as endpoint:
        yield endpoint


@pytest.fixture(scope="package")
def moto(tmp_path_factory):
    require(find_spec("moto"), "no moto: install the dev group")
    with servers.run_moto(tmp_path_factory.mktemp("moto")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(seaweedfs, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweedfs)
    return Bucket.create(seaweedfs)


@pytest.fixture
def moto_bucket(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    return Bucket.create(moto)


@pytest.fixture
def fleet(bucket, rabbitmq, tmp_path):
    with Deployment(bucket, tmp_path, rabbitmq.url) as deployment:
        yield deployment


@pytest.fixture
def solo(bucket, tmp_path):
    with Deployment(bucket, tmp_path) as deployment:
        yield deployment


@pytest.fixture
async def bridge():
    async with open_bridge() as bridge:
        yield bridge


@pytest.fixture
async def s3(bridge):
    async with open_s3(bridge) as storage:
        yield storage
