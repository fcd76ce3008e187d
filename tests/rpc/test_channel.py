"""Our client against grpcio: the ways in which a stream goes wrong, and what each becomes."""

import queue
import threading
from contextlib import asynccontextmanager

import hypercorn.trio
import pytest
import trio
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

from tests.peers import wire
from tests.peers.base import GrpcPeer, Refusal
from tests.peers.process import PeerProcess
from tests.rpc.conftest import eventually, raises
from thumbtrio.auth.credentials import FixedToken
from thumbtrio.core.errors import Code
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.channel import open_channels
from thumbtrio.rpc.endpoints import ChannelSettings, Endpoint, ca_file, endpoint
from thumbtrio.runtime.tasks import gather

CREATE = api.CREATE_QUEUE, api.consumer.CreateDurableQueueRequest(queue_id="q")
CONSUME = api.CONSUME_WITH_ACKS, api.consumer.ConsumeDurableEventsWithAcksRequest("q")


class ScriptedPeer(GrpcPeer):
    """Echoes a unary call, and streams whatever `script(requests, context)` yields."""

    services = (wire.CONSUMER,)

    def CreateDurableQueue(self, request, _):
        return {"queue_id": request.queue_id}

    def ConsumeDurableEventsWithAcks(self, requests, context):
        return self.script(requests, context)

    def script(self, requests, _):
        for _ in requests:
            yield from ()


def deliveries(count, size):
    return ({"delivery_tag": n, "events": [{"event_type": "x" * size}]} for n in range(count))


@pytest.fixture
def peer():
    with ScriptedPeer() as peer:
        yield peer


@pytest.fixture
def connect(bridge):
    @asynccontextmanager
    async def connect(where, **settings):
        async with open_channels(bridge, ChannelSettings(**settings)) as channels:
            yield channels.to(endpoint(where))

    return connect


@pytest.fixture
def channel(channels, peer):
    return channels.to(endpoint(peer.endpoint))


async def test_cancelled_receives_keep_their_place(channel, peer):
    peer.script = lambda *_: deliveries(10, 3_000_000)
    tags, cancellations = [], 0
    async with channel.stream(*CONSUME) as stream:
        while len(tags) < 10:
            with trio.move_on_after(0.0005) as scope:
                tags.append((await stream.receive()).delivery_tag)
            cancellations += scope.cancelled_caught
    assert cancellations
    assert tags == list(range(10))


async def test_a_cancelled_send_sends_nothing_and_a_begun_one_everything(channel, peer):
    reading = threading.Event()

    def measure(requests, _):
        reading.wait()
        yield from ({"delivery_tag": len(request.queue_id)} for request in requests)

    peer.script, sent = measure, 0
    async with channel.stream(*CONSUME) as stream:
        for _ in range(200):
            with trio.move_on_after(0.1) as scope:
                await stream.send(type(CONSUME[1])("x" * 1_000_000))
                sent += 1
            if scope.cancelled_caught:
                break
        reading.set()
        stream.half_close()
        assert [reply.delivery_tag async for reply in stream] == [1] + [1_000_000] * sent
    assert sent < 200


async def test_a_server_that_finishes_first_loses_nothing_to_its_reset(channel, peer):
    peer.script = lambda *_: deliveries(50, 100)
    async with channel.stream(*CONSUME) as stream:
        await stream.wait_ended()
        await channel.call(*CREATE)  # The reset has arrived by now.
        assert [reply.delivery_tag async for reply in stream] == list(range(50))


async def test_an_unread_stream_is_bounded_and_starves_nothing(channel, peer):
    yielded = []

    def flood(*_):
        for delivery in deliveries(10_000, 100_000):
            yielded.append(True)
            yield delivery

    peer.script = flood
    async with channel.stream(*CONSUME), channel.stream(*CONSUME):
        await eventually(lambda: len(yielded) >= 20)
        for _ in range(100):
            assert (await channel.call(*CREATE)).queue_id == "q"
        assert len(yielded) < 200


@pytest.mark.slow
async def test_abandoned_streams_give_their_window_back(channel, peer):
    peer.script = lambda *_: deliveries(2, 900_000)
    for _ in range(300):  # More in all than the connection's window.
        async with channel.stream(*CONSUME) as stream:
            await stream.receive()
    assert (await channel.call(*CREATE)).queue_id == "q"


@pytest.mark.slow
async def test_a_frozen_server_is_noticed_on_a_quiet_stream(connect):
    with PeerProcess() as peers:
        where = peers.get("notification.endpoint")
        async with connect(where, keepalive=0.2, keepalive_timeout=2) as channel:
            groups = [api.consumer.FilterGroup("t")]
            create = api.CREATE_QUEUE, api.consumer.CreateDurableQueueRequest(groups, "q")
            await channel.call(*create)
            async with channel.stream(*CONSUME) as stream:
                await eventually(lambda: peers.notification.queues()["q"]["streams"])
                peers.freeze()
                with raises(Code.UNAVAILABLE):
                    await stream.receive()
            peers.restart()
            assert (await channel.call(*create)).created


async def test_frequent_pings_get_the_connection_closed_so_the_default_is_slow(connect, peer):
    assert ChannelSettings().keepalive >= 300
    async with (
        connect(peer.endpoint, keepalive=0.01) as channel,
        channel.stream(*CONSUME) as stream,
    ):
        with raises(Code.UNAVAILABLE, "too_many_pings"):
            await stream.receive()


async def test_a_connection_that_the_server_retires_finishes_its_calls(channels):
    with ScriptedPeer(options=[("grpc.max_connection_age_ms", 100)]) as peer:
        channel = channels.to(endpoint(peer.endpoint))
        peer.script = lambda requests, _: ({} for _ in requests)
        async with channel.stream(*CONSUME) as stream:
            await stream.receive()
            await eventually(lambda: stream._connection.retired)
            await stream.send(CONSUME[1])
            await stream.receive()
            async with channel.stream(*CONSUME) as another:
                assert another._connection is not stream._connection


async def test_a_call_that_times_out_spoils_no_later_one(channel, peer):
    await channel.call(*CREATE)
    peer.stall("CreateDurableQueue")
    with raises(Code.DEADLINE_EXCEEDED):
        await channel.using(timeout=0.05).call(*CREATE)
    peer.heal()
    assert (await channel.call(*CREATE)).queue_id == "q"


async def test_leaving_a_stream_cancels_it_at_the_server(channel, peer):
    ended = queue.SimpleQueue()

    def note_the_end(requests, context):
        context.add_callback(lambda: ended.put(True))
        yield {}
        list(requests)

    peer.script = note_the_end
    async with channel.stream(*CONSUME) as stream:
        await stream.receive()
    await trio.to_thread.run_sync(ended.get)


@pytest.mark.parametrize("tls", [False, True])
async def test_a_dead_stream_gives_one_kind_of_error(connect, certificates, tls):
    with ScriptedPeer(certificate=certificates.leaf if tls else None) as peer:
        async with connect(peer.endpoint, ca_file=certificates.ca_file) as channel:
            async with channel.stream(*CONSUME) as stream:
                await eventually(lambda: peer.calls)
                peer.stop()
                for _ in range(2):
                    await stream.send(CONSUME[1])
                    with raises(Code.UNAVAILABLE):
                        await stream.receive()
                stream.half_close()
                await stream.wait_received()

            async def refused(_):
                with raises(Code.UNAVAILABLE, f"127.0.0.1:{peer.port}"):
                    await channel.call(*CREATE)

            await gather(refused, range(10))


async def test_tls_checks_the_authority_and_the_name(connect, certificates):
    with ScriptedPeer(certificate=certificates.leaf) as peer:
        async with connect(peer.endpoint) as channel:
            with raises(Code.UNAVAILABLE, "CERTIFICATE_VERIFY_FAILED"):
                await channel.call(*CREATE)
        by_name = f"https://localhost:{peer.port}"
        async with connect(by_name, ca_file=certificates.ca_file) as channel:
            with raises(Code.UNAVAILABLE, "mismatch"):
                await channel.call(*CREATE)
        async with connect(f"http://127.0.0.1:{peer.port}") as channel:
            with raises(Code.UNAVAILABLE):
                await channel.call(*CREATE)
        assert not peer.calls


@pytest.mark.parametrize(("status", "code"), [(503, Code.UNAVAILABLE), (401, Code.UNAUTHENTICATED)])
async def test_a_proxys_error_page_becomes_a_status(channels, nursery, status, code):
    async def error_page(request):
        await request.body()
        return HTMLResponse("<h1>No upstream</h1>", status)

    proxy = Starlette(routes=[Route(api.CREATE_QUEUE.path, error_page, methods=["POST"])])
    config = hypercorn.Config.from_mapping(bind=["127.0.0.1:0"], graceful_timeout=0)
    [url] = await nursery.start(hypercorn.trio.serve, proxy, config)
    with raises(code, f"HTTP status {status}"):
        await channels.to(endpoint(url)).call(*CREATE)


async def test_calls_beyond_the_servers_limit_wait_their_turn(channels):
    with ScriptedPeer(options=[("grpc.max_concurrent_streams", 4)]) as peer:
        channel = channels.to(endpoint(peer.endpoint))
        await channel.call(*CREATE)
        channel = channel.using(timeout=60)

        async def echo(name):
            request = api.consumer.CreateDurableQueueRequest(queue_id=name)
            return (await channel.call(api.CREATE_QUEUE, request)).queue_id

        names = [str(number) for number in range(100)]
        assert await gather(echo, names) == names


async def test_headers_reach_the_server_and_the_token_stays_out_of_errors(bridge, peer):
    def quote_the_token(_, context):
        raise Refusal("UNAUTHENTICATED", str(context.invocation_metadata()))

    trace, peer.script = {"traceparent": "00-1-2-01"}, quote_the_token
    async with open_channels(
        bridge, ChannelSettings(), FixedToken("s3cret"), trace.copy
    ) as channels:
        channel = channels.to(endpoint(peer.endpoint))
        await channel.call(*CREATE)
        async with channel.stream(*CONSUME) as stream:
            with raises(Code.UNAUTHENTICATED, "Bearer <token>"):
                await stream.receive()
    (_, unary), (_, streaming) = peer.calls
    assert unary.items() >= (trace | {"authorization": "Bearer s3cret"}).items()
    assert "traceparent" not in streaming


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("storage:50001", Endpoint("storage", 50001)),
        ("HTTP://Storage:1/", Endpoint("storage", 1)),
        ("https://storage.example", Endpoint("storage.example", 443, tls=True)),
        ("[::1]:50051", Endpoint("::1", 50051)),
    ],
)
def test_endpoints(text, expected):
    assert endpoint(text) == expected


@pytest.mark.parametrize(
    "text",
    ["host", ":1", "a b:1", "h:0", "h:65536", "h:x", "ftp://h:1", "h:1/path", "u:secret@h:1"],
)
def test_what_is_not_an_endpoint(text):
    with pytest.raises(ValueError, match=r"expected host:port|password") as caught:
        endpoint(text)
    assert "secret" not in str(caught.value)


def test_a_ca_file_is_checked_with_the_settings(tmp_path):
    (tmp_path / "junk.pem").write_text("junk")
    for name in "junk.pem", "missing.pem":
        with pytest.raises(ValueError, match=name):
            ca_file(str(tmp_path / name))
