"""The HTTP server that both APIs use."""

from contextlib import asynccontextmanager

import pytest
import trio
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from thumbtrio.api import http
from thumbtrio.api.guard import RequestRules
from thumbtrio.api.listening import listen_address
from thumbtrio.core.errors import ServiceError


async def echo(scope, receive, send):
    await Response(await Request(scope, receive).body())(scope, receive, send)


@asynccontextmanager
async def serving(app=echo, grace=5, **rules):
    rules = RequestRules(**{"local_only": True} | rules)
    with trio.fail_after(60):
        async with http.open_http_server(app, "127.0.0.1", 0, rules, grace=grace) as server:
            yield server


async def connect(server, *headers, host="localhost", body=b""):
    stream = await trio.open_tcp_stream("127.0.0.1", server.port)
    lines = ["POST / HTTP/1.1", f"Host: {host}", "Connection: close", *headers, "", ""]
    await stream.send_all("\r\n".join(lines).encode() + body)
    return stream


async def status(server, *headers, **options):
    async with await connect(server, *headers, **options) as stream:
        return int((await stream.receive_some()).split()[1])


@pytest.mark.parametrize(
    ("host", "headers", "expected"),
    [
        ("LocalHost:80", [], 200),
        ("[::1]:80", ["Origin: http://127.0.0.1:3000"], 200),
        ("127.0.0.1", ["Origin: https://friend.test"], 200),
        ("localhost.other.test", [], 421),
        ("[", [], 421),
        ("localhost", ["Origin: https://other.test"], 403),
        ("localhost", ["Origin: null"], 403),
        ("localhost", ["Sec-Fetch-Site: cross-site"], 403),
    ],
)
async def test_without_tokens_only_local_callers_are_served(host, headers, expected):
    async with serving(allowed_origins=["https://friend.test"]) as server:
        assert await status(server, *headers, host=host) == expected
    async with serving(local_only=False) as server:
        assert await status(server, *headers, host=host) == 200


async def test_a_large_body_is_refused_before_it_is_sent_and_while_it_is():
    async with serving(max_body=10) as server:
        assert await status(server, "Content-Length: 11") == 413
        assert await status(server, f"Content-Length: {2**23}", body=bytes(2**23)) == 413
        crumbs = b"1\r\nx\r\n" * 100
        assert await status(server, "Transfer-Encoding: chunked", body=crumbs) == 413


@pytest.mark.slow
async def test_slow_headers_and_slow_bodies_are_cut_off():
    async with serving(read_timeout=0.5) as server:
        assert await status(server, "Content-Length: 9", body=b"half") == 408
        async with await trio.open_tcp_stream("127.0.0.1", server.port) as stream:
            await stream.send_all(b"GET / HT")
            assert await stream.receive_some() == b""


async def test_a_bad_connection_ends_alone_and_http2_is_declined():
    async with serving(grace=10_000) as server:
        for junk in (b"\x00\xff\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 99):
            async with await trio.open_tcp_stream("127.0.0.1", server.port) as stream:
                await stream.send_all(junk)
                await stream.send_eof()
                async for _ in stream:
                    pass
        assert await status(server, "Upgrade: h2c", "HTTP2-Settings: ") == 200


def endless(started, ended):
    async def chunks():
        started.set()
        while True:
            yield bytes(2**20)

    async def app(scope, receive, send):
        try:
            await StreamingResponse(chunks())(scope, receive, send)
        finally:
            ended.set()

    return app


async def test_a_client_that_stops_reading_is_dropped(monkeypatch):
    monkeypatch.setattr(http, "_STALL_SECONDS", 0.1)
    ended = trio.Event()
    async with serving(endless(trio.Event(), ended)) as server, await connect(server):
        await ended.wait()


async def test_a_client_that_stops_reading_cannot_hold_up_a_shutdown(monkeypatch):
    monkeypatch.setattr(http, "_STALL_SECONDS", 10_000)
    started, ended = trio.Event(), trio.Event()
    async with serving(endless(started, ended), grace=0.1) as server:
        stream = await connect(server)
        await started.wait()
        await trio.testing.wait_all_tasks_blocked(0.1)
    await stream.aclose()
    assert ended.is_set()


async def test_a_running_request_is_answered_during_shutdown():
    async def app(scope, receive, send):
        await receive()
        started.set()
        assert (await receive())["type"] == "http.disconnect"
        await Response("done")(scope, receive, send)

    started = trio.Event()
    async with serving(app) as server:
        stream = await connect(server)
        await started.wait()
    async with stream:
        assert b"".join([chunk async for chunk in stream]).endswith(b"done")


async def test_a_port_in_use_is_named():
    async with serving() as server:
        with pytest.raises(ServiceError, match=f"cannot listen on 127.0.0.1:{server.port}"):
            async with http.open_http_server(
                echo, "127.0.0.1", server.port, RequestRules(local_only=True)
            ):
                pass


def test_addresses_as_people_type_them():
    typed = ["80", ":80", "[::1]:0", "LocalHost:1"]
    read = ["127.0.0.1:80", "127.0.0.1:80", "[::1]:0", "localhost:1"]
    assert [str(listen_address(text)) for text in typed] == read
    for text in ("", "host", "host:99999", "http://host:1", "::1:80"):
        with pytest.raises(ValueError, match="HOST:PORT"):
            listen_address(text)
