"""Our server, called by grpcio."""

import queue
import socket
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import grpc
import pytest
import trio
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.peers import wire
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.introspection import Listing
from thumbtrio.rpc.messages import runtime
from thumbtrio.rpc.routes import MAX_REQUEST_BYTES, bidirectional, server_streaming, unary
from thumbtrio.rpc.server import open_server

Status = grpc.StatusCode
Delivered = runtime(api.consumer.ConsumeDurableEventsWithAcksResponse)


async def in_thread(function, *args, **options):
    return await trio.to_thread.run_sync(partial(function, *args, **options))


async def refusal(function, *args, **options):
    with pytest.raises(grpc.RpcError) as caught:
        await in_thread(function, *args, **options)
    return caught.value


async def echo(request, metadata):
    return api.consumer.CreateDurableQueueResponse(request.queue_id + metadata.get("suffix", ""))


ECHO = unary(api.CREATE_QUEUE, echo)


@pytest.fixture
def serving(bridge):
    @asynccontextmanager
    async def serve(*routes, **options):
        async with open_server(bridge, routes, "127.0.0.1", 0, **options) as server:
            with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
                stub = wire.stub(channel, wire.CONSUMER)
                yield SimpleNamespace(**vars(stub), channel=channel, port=server.port)

    return serve


@pytest.mark.parametrize("compression", list(grpc.Compression))
@pytest.mark.parametrize("size", [0, 3_000_000])
async def test_a_unary_call_gets_its_request_and_metadata(serving, compression, size):
    async with serving(ECHO) as client:
        reply = await in_thread(
            client.CreateDurableQueue,
            {"queue_id": "q" * size},
            metadata=[("suffix", "!")],
            compression=compression,
        )
    assert reply.queue_id == "q" * size + "!"


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
async def test_the_request_limit_is_inclusive(serving, compression):
    async def measure(request, _):
        return api.consumer.CreateDurableQueueResponse(str(len(request.queue_id)))

    most = MAX_REQUEST_BYTES - 5  # the field's tag and length
    async with serving(unary(api.CREATE_QUEUE, measure)) as client:
        call = partial(client.CreateDurableQueue, compression=compression)
        assert (await in_thread(call, {"queue_id": "q" * most})).queue_id == str(most)
        error = await refusal(call, {"queue_id": "q" * (most + 1)})
    assert error.code() is Status.RESOURCE_EXHAUSTED


@pytest.mark.parametrize(
    "request_bytes", [b"\x12\x05ab", b"\x12\x01\xff", b"\x0a\x00" * 2_000_000], ids=len
)
async def test_a_senseless_request_is_refused(serving, request_bytes):
    async with serving(ECHO) as client:
        error = await refusal(client.CreateDurableQueue, request_bytes)
    assert error.code() is Status.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("raised", "status", "start"),
    [
        (ServiceError(Code.NOT_FOUND, "no é\n\udcff"), Status.NOT_FOUND, "no é\n\\udcff"),
        (ServiceError(Code.ABORTED, "é" * 50_000), Status.ABORTED, "ééé"),
        (ExceptionGroup("", [ServiceError(Code.ABORTED, "a"), OSError()]), Status.ABORTED, "a"),
        (RuntimeError("a secret"), Status.INTERNAL, "Internal Server Error"),
    ],
    ids=["text", "long", "group", "bug"],
)
async def test_an_error_becomes_the_status(serving, raised, status, start):
    async def fail(*_):
        raise raised

    async with serving(unary(api.DELETE_QUEUE, fail), ECHO) as client:
        error = await refusal(client.DeleteDurableQueue, {})
        assert (error.code(), error.details()[: len(start)]) == (status, start)
        assert (await refusal(client.UpdateDurableQueue, {})).code() is Status.UNIMPLEMENTED
        assert (await in_thread(client.CreateDurableQueue, {"queue_id": "q"})).queue_id == "q"


async def test_a_request_that_never_arrives_times_out(serving):
    silence = queue.SimpleQueue()
    async with serving(ECHO, unary_timeout=0.05) as client:
        call = client.channel.stream_unary(api.CREATE_QUEUE.path)
        error = await refusal(call, iter(silence.get, None))
    silence.put(None)
    assert error.code() is Status.DEADLINE_EXCEEDED


async def test_a_client_that_leaves_cancels_the_handler_after_its_last_words(serving):
    heard, cancelled, requests = [], trio.Event(), queue.SimpleQueue()
    written = queue.SimpleQueue()

    async def listen(stream):
        try:
            await stream.send(Delivered())
            while not stream.cancel_scope.deadline < float("inf"):  # busy until the client is gone
                await trio.sleep(0.001)
            async for request in stream:
                heard.extend(request.ack_delivery_tags)
            await trio.sleep_forever()
        finally:
            cancelled.set()

    def talk():
        yield from ({"ack_delivery_tags": [tag]} for tag in range(50))
        written.put(True)
        requests.get()

    async with serving(bidirectional(api.CONSUME_WITH_ACKS, listen)) as client:
        call = client.ConsumeDurableEventsWithAcks(talk())
        await in_thread(next, call)
        await in_thread(written.get)
        call.cancel()
        await cancelled.wait()
    requests.put(None)
    assert heard == list(range(50))


async def test_a_client_that_does_not_read_holds_the_handler_back(serving):
    sent, total = 0, 2000

    async def flood(_, stream):
        nonlocal sent
        for sent in range(total):  # noqa: B007
            await stream.send(Delivered(events=[{"event_type": "x" * 50_000}]))

    async with serving(server_streaming(api.CONSUME_DURABLE, flood), ECHO) as client:
        call = client.ConsumeDurableEvents({})
        await in_thread(next, call)
        before = None
        while sent != before:
            before = sent
            for _ in range(20):
                await in_thread(client.CreateDurableQueue, {})
        assert sent < total / 2
        assert await in_thread(sum, (1 for _ in call)) == total - 1


async def test_a_thousand_idle_streams_leave_room_for_calls(serving):
    async def idle(_, stream):
        await stream.send(Delivered())
        await trio.sleep_forever()

    async with serving(server_streaming(api.CONSUME_DURABLE, idle), ECHO) as client:
        calls = await in_thread(lambda: [client.ConsumeDurableEvents({}) for _ in range(1000)])
        await in_thread(lambda: [next(call) for call in calls])
        assert (await in_thread(client.CreateDurableQueue, {"queue_id": "q"})).queue_id == "q"


async def test_closing_finishes_unary_calls_ends_streams_and_ignores_idle_clients(bridge):
    begun, stream_ended = trio.Event(), trio.Event()

    async def slow(request, metadata):
        begun.set()
        await stream_ended.wait()
        return await echo(request, metadata)

    async def idle(_, stream):
        try:
            await stream.send(Delivered())
            await trio.sleep_forever()
        finally:
            stream_ended.set()

    routes = [unary(api.CREATE_QUEUE, slow), server_streaming(api.CONSUME_DURABLE, idle)]
    async with open_server(bridge, routes, "127.0.0.1", 0) as server:
        silent = socket.create_connection(("127.0.0.1", server.port))
        channel = grpc.insecure_channel(f"127.0.0.1:{server.port}")
        client = wire.stub(channel, wire.CONSUMER)
        events = client.ConsumeDurableEvents({})
        reply = client.CreateDurableQueue.future({"queue_id": "q" * 3_000_000})
        await in_thread(next, events)
        await begun.wait()
    with silent, channel:
        assert len(reply.result().queue_id) == 3_000_000
        assert (await refusal(next, events)).details() == "the server is shutting down"
        while silent.recv(4096):
            pass


async def test_tls(serving, certificates):
    trusting = grpc.ssl_channel_credentials(certificates.ca)
    async with serving(ECHO, tls=certificates.server_context()) as client:
        assert (await refusal(client.CreateDurableQueue, {})).code() is Status.UNAVAILABLE
        with grpc.secure_channel(f"127.0.0.1:{client.port}", trusting) as channel:
            call = wire.stub(channel, wire.CONSUMER).CreateDurableQueue
            assert (await in_thread(call, {"queue_id": "q"})).queue_id == "q"


async def test_a_port_in_use_is_a_clear_error(bridge, serving):
    async with serving() as client:
        with pytest.raises(ServiceError, match=f"cannot listen on 127.0.0.1:{client.port}"):
            async with open_server(bridge, [], "127.0.0.1", client.port):
                pass


async def test_health(serving):
    async with serving(ECHO) as client:
        health = health_pb2_grpc.HealthStub(client.channel)
        for name in "", "liveness", wire.CONSUMER:
            request = health_pb2.HealthCheckRequest(service=name)
            assert (await in_thread(health.Check, request)).status == 1
            assert (await in_thread(next, health.Watch(request))).status == 1
        unknown = health_pb2.HealthCheckRequest(service="other")
        assert (await refusal(health.Check, unknown)).code() is Status.NOT_FOUND


async def test_reflection_describes_every_service(serving):
    async with serving(ECHO, listings=[Listing("events", wire.CONSUMER)]) as client:
        database = ProtoReflectionDescriptorDatabase(client.channel)
        names = await in_thread(database.get_services)
        assert {wire.CONSUMER, wire.DISCOVERY, "grpc.health.v1.Health"} <= set(names)
        pool = descriptor_pool.DescriptorPool(database)
        for name in names:
            assert (await in_thread(pool.FindServiceByName, name)).methods

        version_1 = wire.stub(client.channel, "grpc.reflection.v1.ServerReflection")
        symbols = f"{wire.CONSUMER}.CreateDurableQueue", "nothing"
        asked = iter([{"file_containing_symbol": symbol} for symbol in symbols])
        found, missing = await in_thread(list, version_1.ServerReflectionInfo(asked))
        assert len(found.file_descriptor_response.file_descriptor_proto) == 3
        assert missing.error_response.error_code == Code.NOT_FOUND.value


async def test_discovery(serving):
    listing = Listing("thumbnail", wire.THUMBNAIL, "v1alpha", "/v1alpha/")
    async with serving(listings=[listing]) as client:
        [entry] = (
            await in_thread(wire.stub(client.channel, wire.DISCOVERY).ListServices, {})
        ).services
    [rest] = entry.rest_services[0].endpoints
    assert entry.service_name == rest.name == "thumbnail"
    assert entry.grpc_services[0].endpoints[0].service_name == wire.THUMBNAIL
    assert (rest.versions[0].version, rest.versions[0].url_detail.path) == ("v1alpha", "/v1alpha/")
