"""Who may do what: the verifiers, then the real command."""

import subprocess
import time

import jwt
import pytest
import trustme

from tests.broker.command import (
    BrokerProcess,
    command,
    event,
    group,
    name_in,
    refused,
    rest_event,
    unique,
)
from tests.peers.oidc import AUDIENCE, OidcPeer
from thumbtrio.api.notification import permissions as may
from thumbtrio.auth.settings import TokenSettings
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.settings import load

SECRET = "a-static-token-for-tests"
CREATED = "omni.storage.created"


def trusting(provider):
    return {"OPENID_CONFIGURATION_URI": provider.issuer, "JWT_AUDIENCES": f"other,{AUDIENCE}"}


@pytest.fixture(scope="module")
def provider():
    with OidcPeer() as peer:
        yield peer


@pytest.fixture(scope="module")
def secured(provider, tmp_path_factory):
    store = tmp_path_factory.mktemp("secured") / "db"
    with BrokerProcess(store, environment=trusting(provider)) as server:
        yield server


@pytest.fixture
def granting(provider):
    def options(*permissions, **claims):
        token = provider.issue("ada", scope=" ".join(permissions), **claims)
        return {"metadata": [("authorization", f"Bearer {token}")]}

    return options


async def refusal(verifier, token):
    with pytest.raises(ServiceError) as caught:
        await verifier.verify(token)
    assert not token or token not in caught.value.message
    return caught.value.code


async def test_only_a_sound_token_is_accepted(provider):
    verifier = load(TokenSettings, {}, trusting(provider)).verifier()
    good = provider.issue("ada", scope="a b", roles=["c", 1])
    principal = await verifier.verify(good)
    assert (principal.identity, principal.permissions) == ("ada", {"a", "b", "c"})
    claims = jwt.decode(good, options={"verify_signature": False})
    for token in (
        None,
        "no.token.at all é",
        good.rpartition(".")[0] + "." + provider.issue().rpartition(".")[2],
        provider.issue(aud="someone else"),
        provider.issue(iss="https://other.test"),
        provider.issue(exp=int(time.time()) - 1),
        provider.issue(exp=None),
        provider.issue(""),
        jwt.encode(claims, None, "none", {"kid": "1"}),
        jwt.encode(claims, jwt.Key.load("k" * 32, "HS256"), "HS256", {"kid": "1"}),
        jwt.encode(claims, jwt.Key.load("k" * 32, "HS256"), "HS256", {"kid": "2"}),
    ):
        assert await refusal(verifier, token) is Code.UNAUTHENTICATED


async def test_a_provider_that_is_down_is_not_the_callers_fault(mock_clock):
    with OidcPeer() as provider:
        verifier, token = load(TokenSettings, {}, trusting(provider)).verifier(), provider.issue()
        provider.down = True
        assert await refusal(verifier, token) is Code.INTERNAL
        provider.down = False
        assert await refusal(verifier, token) is Code.INTERNAL  # It is not asked again so soon.
        mock_clock.jump(5)
        principal = await verifier.verify(token)
        provider.down = True
        mock_clock.jump(3600)
        assert await verifier.verify(token) == principal


def test_each_operation_needs_its_own_permission(secured, granting):
    def first(method, opening, **options):
        with secured.call(method, opening, **options) as stream:
            return next(stream)

    name = unique()
    named, publish = {"queue_id": name}, secured.publisher.PublishEvent
    steps = [
        (may.CREATE_QUEUES, secured.consumer.CreateDurableQueue, {"filter_groups": [group(name)]}),
        (may.CREATE_QUEUES, secured.consumer.UpdateDurableQueue, {}),
        (may.PUBLISH, lambda _, **o: publish({"event": event(name, {"n": 1})}, **o), {}),
        (may.CONSUME_QUEUES, lambda r, **o: first("ConsumeDurableEventsWithAcks", r, **o), {}),
        (may.DELETE_QUEUES, secured.consumer.DeleteDurableQueue, {}),
    ]
    everything, replies = {permission for permission, *_ in steps}, []
    for permission, call, request in steps:
        with refused("UNAUTHENTICATED"):
            call(named | request)
        with refused("PERMISSION_DENIED", permission):
            call(named | request, **granting(*everything - {permission}))
        replies.append(call(named | request, **granting(permission)))
    assert replies[3].events[0].principal_identity == "ada"
    with refused("PERMISSION_DENIED", may.MANAGE_DEAD_LETTERS):
        first("ManageDeadLetteredEvents", {}, **granting(*everything))


def test_rest_checks_the_token_then_the_shape_then_the_permission(secured, granting):
    def post(body, **options):
        return secured.rest("POST", "/events", json=body, headers=dict(options.get("metadata", [])))

    body = {"event": rest_event("Mine", {"n": 1})}
    assert (post({}).status_code, post({}).headers["www-authenticate"]) == (401, "Bearer")
    assert post({}, **granting()).status_code == 422
    assert post(body, **granting(f"{may.PUBLISH}:other")).status_code == 403
    assert post(body, **granting(f"{may.PUBLISH}:mine")).status_code == 200
    assert secured.rest("GET", "/events/stream").status_code == 401
    assert secured.rest("GET", "/health").status_code == 200


def test_a_storage_event_is_kept_for_a_consumer_who_may_see_it(secured, granting):
    queue = {"queue_id": unique(), "filter_groups": [group(CREATED)]}
    secured.consumer.CreateDurableQueue(queue, **granting(may.CREATE_QUEUES))
    secured.publish(CREATED, "private", **granting(may.PUBLISH))
    for stream in (
        secured.with_acks(queue["queue_id"], **granting(may.CONSUME_QUEUES)),
        secured.call("ConsumeNonDurableEvents", {"filter_groups": [group(CREATED)]}, **granting()),
    ):
        with stream, refused("PERMISSION_DENIED", may.SEE_CREATIONS):
            next(stream)
    allowed = granting(may.CONSUME_QUEUES, may.SEE_CREATIONS)
    with secured.with_acks(queue["queue_id"], **allowed) as stream:
        assert name_in(next(stream)) == "private"


@pytest.mark.slow
def test_expiry_ends_a_quiet_stream_over_rest_and_grpc(secured, granting):
    brief, wanted = granting(exp=int(time.time()) + 4), [group(unique())]
    with (
        secured.sse("/events/stream", dict(brief["metadata"]), filter_groups=wanted) as frames,
        secured.call("ConsumeNonDurableEvents", {"filter_groups": wanted}, **brief) as stream,
    ):
        with refused("UNAUTHENTICATED", "expired"):
            list(stream)
        assert [data.get("status_code") for _, data in frames] == [None, 401]


def test_tls_a_static_token_and_cors(tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    flags = "--tls-cert-file", str(pem), "--cors-allow-origins", "https://app.test"
    environment = {"STATIC_BEARER_TOKEN": f"{SECRET}\n"}
    with BrokerProcess(tmp_path / "db", *flags, environment=environment, ca=ca) as server:
        with refused("UNAUTHENTICATED"):
            server.queue(metadata=[("authorization", f"Bearer {SECRET}x")])
        header = {"authorization": f"bearer {SECRET}"}
        queue = server.queue(metadata=list(header.items()))
        server.publish(queue, "a", metadata=list(header.items()))
        with server.sse("/events/stream-durable", header, queue_id=queue) as frames:
            assert (next(frames)[0], name_in(next(frames))) == ("connected", "a")
        health = server.rest("GET", "/health", headers={"Origin": "https://app.test"})
        assert health.headers["access-control-allow-origin"] == "https://app.test"
        assert server.url.startswith("https://")
        assert SECRET not in server.log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (["--http", "0.0.0.0:0"], "STATIC_BEARER_TOKEN"),
        (["--grpc", "[::]:0", "--jwt-audiences", "a"], "need each other"),
        (["--tls-cert-file", "missing.pem"], "TLS_CERT_FILE"),
        (["--namespace", "two words"], "--namespace"),
    ],
)
def test_unsafe_or_broken_settings_are_refused(tmp_path, flags, naming):
    run = subprocess.run(
        command(tmp_path / "db", *flags), capture_output=True, text=True, timeout=60
    )
    assert (run.returncode, naming in run.stderr) == (2, True)
