import ssl
from contextlib import contextmanager

import attrs
import pytest
import trio
import trustme

from thumbtrio.core.errors import ServiceError
from thumbtrio.rpc.channel import open_channels
from thumbtrio.rpc.endpoints import ChannelSettings
from thumbtrio.runtime.bridge import open_bridge


@pytest.fixture
async def bridge():
    async with open_bridge() as bridge:
        yield bridge


@attrs.frozen
class Certificates:
    ca_file: str
    ca: bytes
    leaf: trustme.LeafCert

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.leaf.configure_cert(context)
        return context


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    leaf = authority.issue_cert("127.0.0.1")
    return Certificates(str(tmp_path / "ca.pem"), authority.cert_pem.bytes(), leaf)


@attrs.define
class CountingCredentials:
    """The token is `token-N` after N refreshes."""

    refreshes: int = 0

    async def token(self):
        return f"token-{self.refreshes}"

    async def refresh(self):
        self.refreshes += 1


@pytest.fixture
async def channels(bridge):
    async with open_channels(bridge, ChannelSettings(), CountingCredentials()) as channels:
        yield channels


@contextmanager
def raises(code, match=None):
    with pytest.raises(ServiceError, match=match) as caught:
        yield caught
    assert caught.value.code is code


async def eventually(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.005)
