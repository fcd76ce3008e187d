import gzip
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio

from tests.fleet.servers import HOST
from thumbtrio.core.addresses import Resource, canonical, escape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.tasks import gather
from thumbtrio.testing.conformance.storage import StorageConformance

AWKWARD_KEYS = ["a b+c.jpg", "100%.png", "a%20b.jpg", "é/日本.jpg", "q?x=1#y&z.jpg", "[a]^|~.jpg"]


async def listed(storage, prefix, enters=None):
    return [found async for page in storage.list(prefix, enters) for found in page.objects]


async def code_of(call):
    with pytest.raises(ServiceError) as caught:
        await call
    return caught.value.code


class TestS3(StorageConformance):
    @pytest.fixture
    def storage(self, s3):
        return s3

    @pytest.fixture
    def root(self, bucket):
        return bucket.root + "photos/"


async def test_an_address_names_exactly_its_key(bucket, s3):
    for key in AWKWARD_KEYS:
        bucket.put(key, key.encode())
    found = {resource.address: resource for resource in await listed(s3, bucket.root)}
    assert set(found) == {bucket.root + escape_path(key) for key in AWKWARD_KEYS}
    for key in AWKWARD_KEYS:
        address = bucket.root + escape_path(key)
        assert canonical(address) == address
        assert await s3.stat(address) == found[address]
        assert await s3.read(found[address], 100) == key.encode()


async def test_keys_that_look_like_paths_are_never_taken_for_another(moto_bucket, s3):
    root = moto_bucket.root
    for key in ["b.jpg", "a/b.jpg", "a//b.jpg", "a/../b.jpg", "a/./b.jpg", "folder/"]:
        moto_bucket.put(key, key.encode())
    [page] = [page async for page in s3.list(root)]
    assert {canonical(found.address): await s3.read(found, 100) for found in page.objects} == {
        root + key: key.encode() for key in ["b.jpg", "a/b.jpg", "a//b.jpg"]
    }
    assert set(page.unreadable) == {root + "a/../b.jpg", root + "a/./b.jpg"}
    for address in [root + "a/../b.jpg", root + "a/%2e%2E/b.jpg", root + "a%2F..%2Fb.jpg", root]:
        assert await code_of(s3.delete(address)) is Code.INVALID_ARGUMENT
        assert await code_of(s3.write(address, b"", "image/png")) is Code.INVALID_ARGUMENT


async def test_bytes_and_content_type_are_stored_as_given(bucket, s3):
    await s3.write(bucket.root + "a.webp", b"thumbnail", "image/webp")
    assert bucket.get("a.webp")["ContentType"] == "image/webp"
    packed = gzip.compress(b"x" * 1000)
    bucket.client.put_object(Bucket=bucket.name, Key="z", Body=packed, ContentEncoding="gzip")
    assert await s3.read(await s3.stat(bucket.root + "z"), 100) == packed


async def test_a_listing_pages_through_and_jumps_over_a_refused_folder(bucket, s3):
    wanted = {f"{bucket.root}p/{name}" for name in ["-.jpg", ".thumbs.jpg", ".thumbs0", "z/a.jpg"]}
    refused = {f"{bucket.root}p/.thumbs/{number % 7}/{number}" for number in range(2100)}
    await gather(lambda address: s3.write(address, b"", "image/png"), wanted | refused)
    everything = await listed(s3, bucket.root + "p/")
    assert sorted(found.address for found in everything) == sorted(wanted | refused)
    listing = s3.list(bucket.root + "p/", lambda folder: not folder.endswith("/.thumbs/"))
    pages = [page async for page in listing]
    assert {found.address for page in pages for found in page.objects} == wanted
    assert len(pages) == 2


async def test_a_missing_bucket_is_not_an_empty_one(bucket, s3):
    with pytest.raises(ServiceError, match="s3://no-such-bucket: NoSuchBucket"):
        await listed(s3, "s3://no-such-bucket/photos/")


async def test_wrong_credentials_are_not_a_permanent_failure(bucket, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert await code_of(s3.stat(bucket.root + "a.jpg")) is Code.UNAUTHENTICATED


async def test_credentials_that_arrive_late_are_found_in_a_profile(
    bucket, s3, monkeypatch, tmp_path
):
    profile = "".join(
        f"{name.lower()} = {os.environ[name]}\n"
        for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "photos")
    (tmp_path / "credentials").write_text("[photos]\n")
    assert await code_of(s3.stat(bucket.root + "a.jpg")) is Code.UNAUTHENTICATED
    (tmp_path / "credentials").write_text("[photos]\n" + profile)
    with trio.fail_after(60):
        while True:
            try:
                assert await s3.stat(bucket.root + "a.jpg") is None
                break
            except ServiceError:
                await trio.sleep(0.1)


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['botocore'] = None; import thumbtrio.storage.s3"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UsageError: s3:// needs thumbtrio's s3 extra" in result.stderr


@pytest.fixture
def scripted(monkeypatch):
    """A store in eu-west-3 that gives the replies in its `script`, and then hangs."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/b":
                status, body = 403, ""
            elif server.script:
                server.signatures.append(self.headers["Authorization"])
                status, body = server.script.pop(0)
            else:
                server.hanging.set()
                self.rfile.read()
                return
            self.send_response(status)
            self.send_header("x-amz-bucket-region", "eu-west-3")
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(body.encode() if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.script, server.signatures, server.hanging = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{server.server_port}")
        yield server
        server.shutdown()


def error(name):
    return f"<Error><Code>{name}</Code><Message>Token IQoJb3</Message></Error>"


@pytest.mark.slow
async def test_a_brief_fault_is_retried_in_the_region_of_the_bucket(scripted, s3):
    scripted.script = [(503, error("SlowDown")), (500, ""), (200, "picture")]
    assert await s3.read(Resource("s3://b/a.jpg", "1"), 100) == b"picture"
    assert all("/eu-west-3/s3/" in signature for signature in scripted.signatures)


@pytest.mark.parametrize(
    ("name", "code"),
    [("ExpiredToken", Code.UNAUTHENTICATED), ("AccessDenied", Code.PERMISSION_DENIED)],
)
async def test_a_refused_stat_finds_out_why(scripted, s3, name, code):
    scripted.script = [(403, ""), (403, error(name))]
    with pytest.raises(ServiceError, match=name) as caught:
        await s3.stat("s3://b/a.jpg")
    assert caught.value.code is code
    assert ("IQoJb3" in caught.value.message) == (code is Code.PERMISSION_DENIED)


@pytest.mark.parametrize(
    "body",
    [
        "",
        "<html><body>Sign in to the guest network</body></html>",
        "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
        "<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>a",
        error("InternalError"),
    ],
)
async def test_a_partial_listing_is_an_error(scripted, s3, body):
    scripted.script = [(200, body)]
    assert await code_of(listed(s3, "s3://b/")) is Code.UNAVAILABLE


async def test_a_read_checks_version_and_length_itself(scripted, s3):
    scripted.script = [(200, "replaced"), (200, "of no stated length")]
    assert await code_of(s3.read(Resource("s3://b/a.jpg", "0"), 100)) is Code.NOT_FOUND
    assert await code_of(s3.read(Resource("s3://b/a.jpg", "1"), 10)) is Code.OUT_OF_RANGE


async def test_a_store_that_ignores_a_range_is_not_taken_at_its_word(scripted, s3):
    scripted.script = [(200, "the whole object")]
    assert await code_of(s3.read_range(Resource("s3://b/a.mp4", "1"), 4, 5)) is Code.UNIMPLEMENTED


async def test_a_hanging_call_can_be_cancelled(scripted, s3):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(s3.stat, "s3://b/a.jpg")
        await trio.to_thread.run_sync(scripted.hanging.wait)
        nursery.cancel_scope.cancel()
    assert nursery.cancel_scope.cancelled_caught
