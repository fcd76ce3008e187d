import json
import os
import subprocess

import pytest

from tests.broker.command import BrokerProcess, group
from tests.fleet.conftest import rabbitmq as rabbitmq
from tests.mirror.conftest import library as library
from tests.peers import wire
from tests.peers.notification import NotificationPeer
from tests.support import PATIENCE, THUMBTRIO
from thumbtrio.client.remote import ConnectSettings
from thumbtrio.core.settings import declared


@pytest.fixture(autouse=True)
def _no_real_broker(monkeypatch):
    """Whatever the developer's shell has set, no command finds a broker or a token in it."""
    for name in ["THUMBTRIO_BROKER", *(wanted.variable for wanted in declared(ConnectSettings))]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server(tmp_path):
    """One nack makes a dead letter, and each window is small."""
    with BrokerProcess(tmp_path / "broker.db", "--delivery-limit", "0", "--prefetch", "5") as one:
        yield one


@pytest.fixture
def nvidia():
    with NotificationPeer() as peer:
        peer.loses_dead_letters = True
        yield peer


def make_dead_letters_at(peer, queue_id, count):
    """Dead letters on the peer, from a queue that takes the type of its own name."""
    request = wire.message_class(wire.CONSUMER.rpartition(".")[0] + ".CreateDurableQueueRequest")
    peer.CreateDurableQueue(request(queue_id=queue_id, filter_groups=[group(queue_id)]), None)
    for number in range(count):
        peer.publish(queue_id, {"number": number}, f"/{number}")
    peer.dead_letter_all(queue_id)


class Operator:
    """Runs the real commands, with the same flags each time."""

    def __init__(self, *flags, **environment):
        self.flags, self.environment = flags, os.environ | environment

    def start(self, *words):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [*THUMBTRIO, *words, *self.flags]
        return subprocess.Popen(command, env=self.environment, text=True, **pipes)

    def run(self, *words, input="", exits=0):
        with self.start(*words) as process:
            try:
                self.stdout, self.stderr = process.communicate(input, PATIENCE)
            finally:
                process.kill()
        assert process.returncode == exits, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self.stdout

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options))


async def make_dead_letters(client, queue_id, count):
    """Nack so many deliveries, which under a delivery limit of 0 makes dead letters of them."""
    async with client.broker.consume(queue_id) as stream:
        for _ in range(count):
            await stream.settle(nacks=[(await stream.receive()).tag])
