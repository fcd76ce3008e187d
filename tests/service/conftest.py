import pytest

from tests.peers.together import Peers
from tests.service.running import Deployment


@pytest.fixture
def peers():
    with Peers(secured=True) as peers:
        yield peers


@pytest.fixture
def deployment(peers):
    with Deployment(peers) as deployment:
        yield deployment
