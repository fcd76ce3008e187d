"""The Thumbnail API of one running `serve`, through httpx and grpcio."""

import json
import queue
import socket
import uuid

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.peers import wire
from tests.peers.together import Peers
from tests.service.running import ROOT, Deployment, thumbnail_of
from tests.support import eventually

THUMBNAILS, ASSOCIATIONS = "/v1alpha/thumbnails", "/v1alpha/associations"
TARGET = "association_target_resource_address"
MANUAL = {"type": "MANUAL", "width": 64, "height": 48, "encoding_format": "JPEG"}
IMAGE = {"width": 256, "height": 256, "encoding_format": "PNG"}
IMAGE |= {"transform_type": "FIT", "crop_strategy": "SMART"}
GENERATED = {"type": "IMAGE_TO_IMAGE", **IMAGE}
WIRE_IMAGE = {
    "processor_identity": "PROCESSOR_IDENTITY_IMAGE_TO_IMAGE",
    "width": 256,
    "height": 256,
    "encoding_format": "IMAGE_ENCODING_FORMAT_PNG",
    "transform_type": "TRANSFORM_TYPE_FIT",
    "crop_strategy": "CROP_STRATEGY_SMART",
}


def resource(address, identity=None):
    return {"resource_address": address} | ({"resource_identity": identity} if identity else {})


class Caller:
    def __init__(self, deployment, serve):
        self.deployment, self.peers, self.http = deployment, deployment.peers, serve.http
        self.storage, self.serve = self.peers.storage, serve
        self.token = self.peers.oidc.issue("caller")
        self.name = f"{uuid.uuid4().hex}.usd"  # No storage event makes thumbnails of it.
        self.source = ROOT + self.name
        self.association = {
            "thumbnail": resource(ROOT + "cover.jpg", "t-1"),
            "association_target": resource(self.source, "s-1"),
        }

    def rest(self, method, path, **options):
        headers = {"authorization": f"bEaReR  {self.token}"} | options.pop("headers", {})
        return self.http.request(method, path, headers=headers, **options)

    def rpc(self, method, request, metadata=()):
        metadata = [("authorization", f"Bearer {self.token}"), *metadata]
        try:
            reply = getattr(self.deployment.api, method)(request, metadata=metadata, timeout=60)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", MessageToDict(reply, preserving_proto_field_name=True)

    def associate(self, specification=MANUAL, **changes):
        body = {**self.association, "specification": specification, **changes}
        return self.rest("POST", ASSOCIATIONS, json=body)

    def associate_by_rpc(self, metadata=(), **changes):
        request = {**self.association, "specification": {"image_to_image": WIRE_IMAGE}, **changes}
        return self.rpc("AssociateThumbnail", request, metadata)

    def listed(self, address=None, **filters):
        reply = self.rest("GET", THUMBNAILS, params={TARGET: address or self.source, **filters})
        return reply.raise_for_status().json()["thumbnails"]

    def disassociate(self):
        query = {TARGET: self.source, "thumbnail_resource_address": ROOT + "cover.jpg"}
        return self.rest("DELETE", ASSOCIATIONS, params=query)

    def jobs(self):
        published = self.peers.notification.published("omni.thumbnail.generate")
        return [message for address, message in published if address == self.source]

    def each_way(self, operation):
        """REST's status, and gRPC's, or for associate the kind of its in-band failure."""
        create = {"resource_address": self.source}
        match operation:
            case "create":
                rest = self.rest("POST", THUMBNAILS, json=create)
                code, reply = self.rpc("CreateThumbnails", create)
            case "list":
                rest = self.rest("GET", THUMBNAILS, params={TARGET: self.source})
                code, reply = self.rpc("GetThumbnails", {TARGET: self.source})
            case "associate":
                rest, (code, reply) = self.associate(), self.associate_by_rpc()
                code = reply.get("failure_kind", "OK").split("_")[-1] if code == "OK" else code
            case "disassociate":
                rest = self.disassociate()
                code, reply = self.rpc("DisassociateThumbnail", self.association)
        assert "injected" not in f"{rest.text}{reply}", "storage's own words stay in the log"
        return rest.status_code, code


@pytest.fixture(scope="module")
def served():
    settings = {"ENABLE_CORS": "1", "CORS_ALLOWED_ORIGINS": "https://a.example, https://b.example/"}
    settings |= {"DEVELOPMENT_MODE": "true", "STORAGE_METADATA_MAX_RETRIES": "1"}
    with Peers(secured=True) as peers, Deployment(peers, **settings) as deployment:
        yield deployment, deployment.serve().wait_status("/readyz")


@pytest.fixture
def caller(served):
    caller = Caller(*served)
    yield caller
    caller.storage.heal()
    caller.peers.notification.heal()


def test_create_stats_as_the_caller_and_queues_complete_jobs(caller):
    identity = caller.storage.put(caller.source, b"x")
    wanted = [{"image_to_image": {"height": 64.0, "encoding_format": "JPG", "quality": None}}]
    body = {"resource_address": f" {caller.source}\n", "specifications": wanted}
    reply = caller.rest("POST", THUMBNAILS, json=body)

    resolved = IMAGE | {"height": 64, "encoding_format": "JPEG", "quality": 85}
    resolved["preserve_aspect_ratio"] = True
    destination = f"{ROOT}.thumbs/256x64/{caller.name}.auto.jpeg"
    item = {"specification": {"image_to_image": resolved}, "thumbnail": resource(destination)}
    assert (reply.status_code, reply.json()) == (202, {"succeeded": [item], "failed": []})
    job = {"schema_version": 1, "target_type": "FILE", "source": resource(caller.source, identity)}
    job |= {"destination_resource_address": destination, "specification": resolved}
    assert caller.jobs() == [job]
    stats = [headers for method, headers in caller.storage.calls if method == "Stat"]
    assert stats[-1]["authorization"] == f"Bearer {caller.token}"


def test_create_with_no_specifications_queues_the_configured_sizes(caller):
    caller.storage.put(caller.source, b"x")
    assert caller.each_way("create") == (202, "OK")
    assert [job["specification"]["width"] for job in caller.jobs()] == [256, 512] * 2


def test_create_keeps_an_explicit_false_and_takes_a_thousand(caller):
    caller.storage.put(caller.source, b"x")
    wanted = [{"image_to_image": WIRE_IMAGE | {"preserve_aspect_ratio": False, "quality": 0}}]
    request = {"resource_address": caller.source, "specifications": wanted * 1001}
    assert caller.rpc("CreateThumbnails", request)[0] == "INVALID_ARGUMENT"
    assert caller.rpc("CreateThumbnails", request | {"specifications": wanted * 1000}) == ("OK", {})
    assert [job["specification"]["preserve_aspect_ratio"] for job in caller.jobs()] == [
        False
    ] * 1000


def test_create_names_the_specifications_that_were_not_queued(caller, monkeypatch):
    caller.storage.put(caller.source, b"x")
    refusal = {"failure_reason": "full"}
    results = [{"success": True}, refusal]
    monkeypatch.setattr(caller.peers.notification, "_publish_all", lambda _: results)
    (failed,) = caller.rpc("CreateThumbnails", {"resource_address": caller.source})[1]["failed"]
    assert failed["specification"]["image_to_image"]["width"] == 512
    reply = caller.rest("POST", THUMBNAILS, json={"resource_address": caller.source}).json()
    assert (len(reply["succeeded"]), "full" in reply["failed"][0]["error_message"]) == (1, True)
    results[0] = refusal
    assert caller.each_way("create") == (502, "INTERNAL")


@pytest.mark.parametrize("address", ["https://storage.example/other/a.png", ROOT + "..%2Fa.png"])
def test_create_does_not_lead_the_service_outside_its_prefixes(caller, address):
    caller.source = address
    caller.storage.put(address, b"x")
    assert caller.each_way("create") == (403, "PERMISSION_DENIED")
    assert not caller.jobs()


@pytest.mark.parametrize(
    ("image", "named"),
    [
        ({"width": 0}, "width"),
        ({"height": 8193}, "height"),
        ({"width": True}, "width"),
        ({"width": "64"}, "width"),
        ({"width": 1.5}, "width"),
        ({"encoding_format": "png"}, "encoding_format"),
        ({"encoding_format": "WEBP", "quality": 0}, "quality"),
        ({"quality": 2**31}, "quality"),
    ],
)
def test_one_bad_specification_refuses_a_create_before_storage_is_asked(caller, image, named):
    calls, wanted = len(caller.storage.calls), [{"image_to_image": {}}, {"image_to_image": image}]
    body = {"resource_address": caller.source, "specifications": wanted}
    reply = caller.rest("POST", THUMBNAILS, json=body)
    assert (reply.status_code, reply.json()["source"]) == (400, "thumbnail-service")
    assert f"specifications[1].image_to_image.{named}" in reply.json()["error_message"]
    assert len(caller.storage.calls) == calls


@pytest.mark.parametrize(
    ("processor", "is_accepted"), [("VIDEO_TO_IMAGE", True), ("VIDEO_TO_VIDEO", False)]
)
def test_grpc_takes_a_video_to_an_image_only(caller, processor, is_accepted):
    caller.storage.put(caller.source, b"x")
    image = WIRE_IMAGE | {"processor_identity": f"PROCESSOR_IDENTITY_{processor}"}
    create = {"resource_address": caller.source, "specifications": [{"image_to_image": image}]}
    for code, _ in (
        caller.rpc("CreateThumbnails", create),
        caller.associate_by_rpc(specification={"image_to_image": image}),
    ):
        assert code == ("OK" if is_accepted else "INVALID_ARGUMENT")


@pytest.mark.parametrize("field", WIRE_IMAGE)
@pytest.mark.parametrize("value", [0, 9999])
def test_grpc_refuses_unspecified_and_undefined_fields_by_name(caller, field, value):
    specification = {"image_to_image": WIRE_IMAGE | {field: value}}
    create = {"resource_address": caller.source, "specifications": [specification]}
    for code, reason in (
        caller.rpc("CreateThumbnails", create),
        caller.associate_by_rpc(specification=specification),
    ):
        assert (code, field in reason) == ("INVALID_ARGUMENT", True)


@pytest.mark.parametrize(
    "change",
    [
        {"thumbnail": None},
        {"thumbnail": resource(ROOT + "cover.jpg", " ")},
        {"association_target": resource(" ", "s-1")},
        {"association_target": resource("cat.jpg", "s-1")},
        {"association_target": resource(ROOT + "a.jpg")},
        {"target_type": 2},
        {"target_type": 7},
        {"specification": None},
        {"specification": {}},
    ],
)
def test_a_bad_association_is_refused_over_rest_and_grpc(caller, change):
    assert caller.associate_by_rpc(**change)[0] == "INVALID_ARGUMENT"
    spelled = {"target_type": "FOLDER"} if change == {"target_type": 2} else change
    assert caller.associate(**spelled).status_code == 400


def test_an_association_is_stored_as_the_reference_stores_it(caller):
    target = "https://s.example/c/cat.jpg"
    changes = {"association_target": resource(target, "s-7")}
    assert caller.associate(GENERATED, **changes).status_code == 204
    assert caller.associate_by_rpc(**changes) == ("OK", {"success": True})
    stored = caller.storage.metadata(target)
    assert list(stored) == ["thumbnail_256x256_PNG_a8758b73d3c18ea170b425d7"]
    assert list(stored.values()) == [
        caller.storage.metadata(ROOT + "cover.jpg")["thumbnail_metadata"]
    ]


def test_a_folder_is_listed_under_any_spelling_and_disassociated(caller):
    caller.source = f"{ROOT}{caller.name} [é]/"
    changes = {"target_type": "FOLDER", "association_target": resource(caller.source)}
    assert caller.associate(**changes).status_code == 204
    escaped = f"{ROOT}{caller.name}%20%5B%C3%A9%5D/"

    (entry,) = caller.listed(escaped)
    assert entry.pop("create_time").endswith("+00:00")
    expected = {**caller.association, **changes, "association_target": resource(escaped)}
    assert entry == expected | {"specification": MANUAL}
    assert type(entry["specification"]["width"]) is int
    (entry,) = caller.rpc("GetThumbnails", {TARGET: caller.source})[1]["thumbnails"]
    assert (entry["target_type"], entry["specification"]) == ("TARGET_TYPE_FOLDER", MANUAL)

    gone = {"succeeded": [caller.association["thumbnail"]], "failed": []}
    assert caller.disassociate().json() == gone
    assert caller.disassociate().json() == {"succeeded": [], "failed": []}
    assert caller.listed() == []
    published = caller.peers.notification.published
    eventually(lambda: escaped in json.dumps(published("omni.thumbnail.disassociated")))


@pytest.mark.parametrize(
    ("filters", "widths"),
    [
        ({}, {64, 256}),
        ({"width": 64}, {64}),
        ({"width": 64, "height": 256}, set()),
        ({"encoding_format": "JPG"}, {64}),
        ({"specification": "IMAGE_TO_IMAGE"}, {256}),
        ({"transform_type": "FIT", "crop_strategy": "SMART"}, {256}),
        ({"crop_strategy": "TOP"}, set()),
    ],
)
def test_filters_combine(caller, filters, widths):
    caller.associate(), caller.associate(GENERATED | {"quality": 85.5})
    assert {entry["specification"]["width"] for entry in caller.listed(**filters)} == widths


def test_grpc_filters_and_bad_queries(caller):
    caller.associate(), caller.associate_by_rpc()
    request = {TARGET: caller.source, "encoding_format": 0, "specification": 1}
    assert len(caller.rpc("GetThumbnails", request)[1]["thumbnails"]) == 1
    for bad in {"width": 0}, {"crop_strategy": 99}, {TARGET: " "}, {TARGET: ROOT + "a" * 2048}:
        assert caller.rpc("GetThumbnails", request | bad)[0] == "INVALID_ARGUMENT"
        assert caller.rest("GET", THUMBNAILS, params={TARGET: ROOT} | bad).status_code == 400
    for bad in {"colour": "red"}, {"specification": "MANUAL"}, {"width": [1, 2]}, {"width": "²"}:
        assert caller.rest("GET", THUMBNAILS, params={TARGET: ROOT} | bad).status_code == 400


def test_a_list_is_sorted_and_cut_and_survives_whatever_is_stored(caller):
    def store(suffix, value):
        caller.storage.set_metadata(caller.source, f"thumbnail_1x1_PNG_{suffix}", value)

    for number in range(1001):
        store(1001 - number, {"thumbnail": resource(f"{ROOT}b{number:04}", "t")})
    store("old", json.dumps({"thumbnail": resource(ROOT + "a1", "t"), "specification": 3}))
    store("odd", {"thumbnail": resource(ROOT + "a2", "t"), "specification": {"w": [1.0, 1e300]}})
    store("torn", json.dumps({"thumbnail": resource(ROOT + "a0\ud800", "t")}))
    store("nan", json.dumps({"thumbnail": resource("a", "t"), "specification": {"w": 1e999}}))
    deep = {
        "thumbnail": resource("a", "t"),
        "specification": {"w": json.loads("[" * 99 + "]" * 99)},
    }
    store("deep", json.dumps(deep))
    store("blank", {"thumbnail": resource(" ", "t")})
    store("number", 7)
    by_rpc = caller.rpc("GetThumbnails", {TARGET: caller.source})[1]["thumbnails"]
    for listed in caller.listed(), by_rpc:
        names = [entry["thumbnail"]["resource_address"].removeprefix(ROOT) for entry in listed]
        assert names == ["a1", "a2", *(f"b{number:04}" for number in range(998))]


@pytest.mark.parametrize(
    ("operation", "method", "code", "expected"),
    [
        ("create", "Stat", "UNAUTHENTICATED", (401, "UNAUTHENTICATED")),
        ("create", "Stat", "PERMISSION_DENIED", (403, "PERMISSION_DENIED")),
        ("create", "Stat", "NOT_FOUND", (404, "NOT_FOUND")),
        ("create", "Stat", "UNAVAILABLE", (502, "INTERNAL")),
        ("list", "GetMetadata", "UNAUTHENTICATED", (401, "UNAUTHENTICATED")),
        ("list", "GetMetadata", "PERMISSION_DENIED", (403, "PERMISSION_DENIED")),
        ("list", "GetMetadata", "NOT_FOUND", (200, "OK")),
        ("list", "GetMetadata", "INTERNAL", (502, "UNAVAILABLE")),
        ("associate", "UpdateMetadata", "UNAUTHENTICATED", (401, "UNAUTHENTICATED")),
        ("associate", "UpdateMetadata", "PERMISSION_DENIED", (500, "PERMANENT")),
        ("associate", "UpdateMetadata", "NOT_FOUND", (500, "PERMANENT")),
        ("associate", "UpdateMetadata", "INVALID_ARGUMENT", (500, "RETRYABLE")),
        ("disassociate", "GetMetadata", "UNAUTHENTICATED", (401, "UNAUTHENTICATED")),
        ("disassociate", "GetMetadata", "PERMISSION_DENIED", (502, "UNAVAILABLE")),
        ("disassociate", "DeleteMetadata", "PERMISSION_DENIED", (502, "OK")),
        ("disassociate", "DeleteMetadata", "NOT_FOUND", (200, "OK")),
    ],
)
def test_storage_errors_become_the_specified_statuses(caller, operation, method, code, expected):
    caller.associate()
    caller.storage.fail(method, code, times=2)
    assert caller.each_way(operation) == expected


def test_the_token_is_checked_before_anything_else(caller):
    for method, path in ("POST", THUMBNAILS), ("GET", THUMBNAILS), ("DELETE", ASSOCIATIONS):
        reply = caller.http.request(
            method, path, content=b"{", headers={"authorization": "Basic x"}
        )
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    caller.token = ""
    assert caller.rpc("AssociateThumbnail", b"\xff")[0] == "UNAUTHENTICATED"


@pytest.mark.slow
def test_a_configured_issuer_is_checked_before_storage_is_asked():
    with Peers() as peers, Deployment(peers) as deployment:
        serve = deployment.serve(
            OPENID_CONFIGURATION_URI=peers.oidc.discovery_url,
            JWT_AUDIENCES="omniverse",
            DISABLE_EVENT_CONSUMPTION="true",
            NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES="",
        )
        caller = Caller(deployment, serve.wait_status("/health"))
        assert caller.each_way("list") == (200, "OK")
        caller.token = peers.oidc.issue(aud="another")
        assert caller.each_way("list") == (401, "UNAUTHENTICATED")
        assert (len(peers.storage.calls), peers.notification.calls) == (2, [])
        assert serve.status("/readyz") == 200
        assert serve.stop() == 0


@pytest.mark.parametrize(
    ("body", "content_type", "status"),
    [
        (b"[" * 1_000_000, "application/json", 400),
        (b'{"resource_address":"a","specifications":[' + b"1," * 900_000 + b"1]}", "a/b+json", 400),
        (b'{"resource_address":"\\ud800"}', "application/json", 400),
        (b"\xff", "application/json", 400),
        (b"[]", "application/json", 400),
        (b" " * (2 * 2**20 + 1), "application/json", 413),
        (b"{}", "text/plain", 415),
        (
            f'\ufeff{{"resource_address":"{ROOT}x"}}'.encode(),
            "Application/JSON; charset=utf-8",
            404,
        ),
    ],
    ids=["deep", "long", "surrogate", "binary", "list", "huge", "text", "bom"],
)
def test_bad_bodies_get_a_short_and_clear_refusal(caller, body, content_type, status):
    reply = caller.rest("POST", THUMBNAILS, content=body, headers={"content-type": content_type})
    assert reply.status_code == status
    assert 0 < len(reply.json()["error_message"]) < 500


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (bytes(4 * 2**20 + 1), "RESOURCE_EXHAUSTED"),
        (b"\x12\x00" * 1_000_000, "INVALID_ARGUMENT"),
        (b"\x7b" * 500_000 + b"\x7c" * 500_000, "INVALID_ARGUMENT"),
    ],
    ids=["huge", "long", "deep"],
)
def test_bad_messages_get_a_short_and_clear_refusal(caller, request_bytes, status):
    code, reason = caller.rpc("CreateThumbnails", request_bytes)
    assert code == status
    assert 0 < len(reason) < 500


@pytest.mark.slow
def test_a_client_that_never_finishes_its_request_is_refused_and_holds_up_nobody(caller):
    silence = queue.SimpleQueue()
    call = caller.deployment.channel.stream_unary(f"/{wire.THUMBNAIL}/GetThumbnails").future(
        iter(silence.get, None), metadata=[("authorization", f"Bearer {caller.token}")]
    )
    with socket.create_connection(("127.0.0.1", caller.http.base_url.port)) as slow:
        slow.sendall(b"POST /v1alpha/thumbnails HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        assert caller.listed() == []
        assert slow.recv(12) == b"HTTP/1.1 408"
    assert (call.code().name, call.details()) == (
        "DEADLINE_EXCEEDED",
        "The request arrived too slowly",
    )
    silence.put(None)


def test_a_caller_can_put_neither_a_secret_nor_a_line_in_the_log(caller):
    caller.source += '\n{"tag":"FORGED"}\x1b[2J.usd'
    caller.storage.put(caller.source, b"x")
    caller.source += "?signature=hunter2"
    caller.peers.notification.fail("BatchPublishEvents", message="down", times=2)
    assert caller.each_way("create") == (502, "INTERNAL")
    caller.storage.fail("GetMetadata", "INTERNAL", f"injected: {caller.token}", times=2)
    assert caller.each_way("list") == (502, "UNAVAILABLE")
    messages = [record["message"] for record in caller.serve.logs("API")[-4:]]
    assert ["FORGED" in message for message in messages] == [True, True, False, False]
    assert not caller.serve.logs("FORGED")
    assert not any(text in caller.serve.stdout for text in (caller.token, "hunter2", "\x1b"))


def test_what_needs_no_token(caller):
    for path in "/health", "/health/live":
        assert caller.http.get(path).json() == {"status": "OK"}
    assert "POST /v1alpha/thumbnails" in caller.http.get("/swagger-ui/", follow_redirects=True).text
    assert caller.http.get("/nowhere").json()["error_message"] == "Not Found"
    channel = caller.deployment.channel
    health = health_pb2_grpc.HealthStub(channel)
    for service in wire.THUMBNAIL, wire.DISCOVERY:
        assert health.Check(health_pb2.HealthCheckRequest(service=service)).status == 1
    (listed,) = wire.stub(channel, wire.DISCOVERY).ListServices({}).services
    assert listed.service_name == "thumbnail"


@pytest.mark.parametrize(
    ("origin", "status"), [("https://b.example", 200), ("https://c.example", 400)]
)
def test_cors_admits_the_listed_origins(caller, origin, status):
    headers = {"origin": origin, "access-control-request-method": "DELETE"}
    headers["access-control-request-headers"] = "authorization,content-type"
    assert caller.http.options(ASSOCIATIONS, headers=headers).status_code == status


def regenerate(caller, destination, metadata=()):
    """What the reference's worker does for each delivery: it writes, and associates."""
    identity = caller.storage.put(destination, b"thumbnail")
    assert caller.associate_by_rpc(metadata, thumbnail=resource(destination, identity))[1][
        "success"
    ]
    return identity


def identities(caller):
    return [entry["thumbnail"]["resource_identity"] for entry in caller.listed()]


def test_the_entries_of_the_reference_worker_do_not_pile_up(caller):
    destination = thumbnail_of(caller.name)
    caller.associate(thumbnail=resource(destination, "manual"))
    first, *_, last = (regenerate(caller, destination) for _ in range(3))
    assert sorted(identities(caller)) == [last, "manual"]
    assert caller.storage.get(destination)
    back_reference = caller.storage.metadata(destination)["thumbnail_metadata"]
    assert back_reference["thumbnail"]["resource_identity"] == last

    caller.associate_by_rpc(thumbnail=resource(destination, first))  # A slow worker's turn comes.
    assert sorted(identities(caller)) == [last, "manual"]


def test_retiring_spares_what_it_cannot_prove_stale_and_never_fails_the_call(caller):
    destination = thumbnail_of(caller.name)
    for identity in "a", "b":  # Nothing is stored there.
        caller.associate_by_rpc(thumbnail=resource(destination, identity))
    for _ in range(2):
        regenerate(caller, ROOT + "not-a-destination.usd")
    caller.storage.fail("Stat")
    regenerate(caller, destination)
    assert len(identities(caller)) == 5


def test_our_own_worker_pays_for_no_retiring(caller):
    calls = len(caller.storage.calls)
    regenerate(caller, thumbnail_of(caller.name), [("x-thumbtrio-retires", "true")])
    assert [method for method, _ in caller.storage.calls[calls:]] == ["UpdateMetadata"] * 2
