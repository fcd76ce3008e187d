import ssl

import attrs
import pytest
import trustme

from thumbtrio.rpc.bridge import open_bridge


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
