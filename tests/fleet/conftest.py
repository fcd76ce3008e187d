import os
import uuid
from importlib.util import find_spec
from unittest import mock

import attrs
import pytest

from tests.fleet import servers
from thumbtrio.rpc.bridge import open_bridge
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


@attrs.frozen
class Bucket:
    """A new bucket, as seen through boto3."""

    endpoint: str
    client: object
    name: str

    @classmethod
    def create(cls, endpoint):
        bucket = cls(endpoint, servers.aws_client("s3", endpoint), f"b{uuid.uuid4().hex[:12]}")
        bucket.client.create_bucket(Bucket=bucket.name)
        return bucket

    @property
    def root(self):
        return f"s3://{self.name}/"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return {entry["Key"] for page in pages for entry in page.get("Contents", ())}


@pytest.fixture
def bucket(seaweedfs, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweedfs)
    return Bucket.create(seaweedfs)


@pytest.fixture
def moto_bucket(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    return Bucket.create(moto)


@pytest.fixture
async def bridge():
    async with open_bridge() as bridge:
        yield bridge


@pytest.fixture
async def s3(bridge):
    async with open_s3(bridge) as storage:
        yield storage
