"""`serve` and `worker` as processes, against peers built on grpcio."""

import hashlib
import io
import signal
import socket

import pytest
from PIL import Image

from tests.imaging.videos import write_padded
from tests.peers import oidc
from tests.peers.process import PeerProcess
from tests.peers.storage import SIGNATURE
from tests.peers.together import Peers
from tests.service.running import ROOT, Deployment, thumbnail_of
from tests.support import eventually, picture


def test_thumbnails_follow_a_file_and_no_secret_is_logged(deployment, peers):
    serve, worker = deployment.both(RUST_LOG="trace,hpack=trace,httpx=trace")
    name, storage = "caf%C3%A9/a%20%5B1%5D.png", peers.storage
    storage.download = storage.upload = "redirect"

    deployment.convert(name)
    deployment.wait_idle()  # Or the first jobs might render the second version too.
    deployment.convert(name, "blue")
    for side in 256, 512:
        made = Image.open(io.BytesIO(storage.get(thumbnail_of(name, side))))
        assert (made.size, made.getpixel((99, side // 2))) == ((side, side), (0, 0, 255, 255))
    deployment.wait_idle()
    storage.remove(ROOT + name)
    eventually(lambda: not storage.addresses() and not deployment.entries(ROOT + name))

    assert worker.metric("thumbnail_worker_outcomes_total", outcome="success") == 4
    assert worker.metric("thumbnail_worker_conversion_duration_seconds_count") == 4
    assert worker.metric("thumbnail_worker_failures_total", **{"class": "source_missing"}) == 0
    assert serve.metric("thumbnail_orchestrator_stream_open") == 1
    assert [command.stop() for command in (worker, serve)] == [0, 0]
    assert len(peers.notification.published("omni.thumbnail.associated")) == 4
    assert len(peers.notification.published("omni.thumbnail.disassociated")) == 2
    tokens = {call[1]["authorization"].split()[1] for call in storage.calls}
    secrets = *tokens, SIGNATURE, oidc.CLIENT_SECRET[:4]
    for command in serve, worker:
        assert command.logs("PROVISION")
        assert not command.stderr
        assert not any(secret in command.stdout for secret in secrets)


@pytest.mark.slow
def test_queue_ids_hash_the_prefixes_as_they_were_typed():
    prefixes = f" s3://B/x y/ ,{ROOT},{ROOT}"
    with Peers() as peers, Deployment(peers) as deployment:
        deployment.both(NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES=prefixes)
        digest = hashlib.sha256(f"{ROOT},s3://B/x y/".encode()).hexdigest()
        roles = "storage", "worker"
        assert set(peers.notification.queues()) == {
            f"thumbnail-service-{r}-{digest}" for r in roles
        }
        deployment.convert("anonymous.png")


@pytest.mark.slow
def test_a_deleted_queue_and_an_expired_token_need_no_restart(deployment, peers):
    serve, worker = deployment.both()
    for role in "worker", "storage":
        peers.notification.delete_queue(deployment.queue(role)["id"])
        eventually(lambda role=role: (deployment.queue(role) or {}).get("streams"))
    deployment.convert("a.png")
    assert worker.metric("thumbnail_worker_session_ends_total", cause="queue_missing") == 1

    deployment.wait_idle()
    peers.oidc.expire_all()
    deployment.convert("b.png")
    assert serve.metric("thumbnail_orchestrator_stream_token_reconnects_total") >= 1


@pytest.mark.slow
def test_both_outlast_peers_that_are_killed_or_frozen():
    pings = {"GRPC_KEEPALIVE_INTERVAL": "500ms", "GRPC_KEEPALIVE_TIMEOUT": "1s"}
    quick = {"NACK_REDELIVERY_DELAY_SECS": "1"}
    with PeerProcess(secured=True) as peers, Deployment(peers, **pings, **quick) as deployment:
        serve, worker = commands = deployment.both()
        for fall, rise in (peers.freeze, peers.thaw), (peers.kill, peers.restart):
            fall()
            for command in commands:
                command.wait_status("/readyz", 503)
            assert (serve.status("/health"), worker.status("/healthz")) == (200, 200)
            rise()
            for role in "worker", "storage":
                eventually(lambda role=role: (deployment.queue(role) or {}).get("streams"))
            deployment.convert(f"{rise.__name__}.png")
        assert all(command.logs("RECONNECT") for command in commands)


@pytest.mark.slow
def test_sigterm_sends_the_held_nacks(deployment, peers):
    serve, worker = deployment.both()
    peers.storage.fail("Write", times=2)
    peers.storage.put(ROOT + "a.png", picture())
    eventually(lambda: worker.metric("thumbnail_worker_held_nacks") == 2)
    peers.notification.failing_types.add("omni.thumbnail.generate")
    peers.storage.put(ROOT + "b.png", picture())
    eventually(lambda: serve.metric("thumbnail_orchestrator_unacknowledged_deliveries") == 1)
    eventually(lambda: serve.logs("NACK"))
    assert worker.metric("thumbnail_worker_failures_total", **{"class": "upload"}) == 2
    assert [deployment.queue(role)["nacked"] for role in ("worker", "storage")] == [0, 0]

    assert [worker.stop(), serve.stop()] == [0, 0]
    eventually(lambda: [deployment.queue(r)["nacked"] for r in ("worker", "storage")] == [2, 1])


@pytest.mark.slow
@pytest.mark.parametrize("second_signal", [False, True])
def test_sigterm_finishes_the_work_in_progress_unless_repeated(deployment, peers, second_signal):
    _, worker = deployment.both()
    peers.storage.stall("Stat")
    peers.storage.put(ROOT + "a.png", picture())
    eventually(lambda: worker.metric("thumbnail_worker_unacknowledged_deliveries") == 2)
    worker.signal()
    worker.wait_status("/healthz", 503)
    assert worker.http.get("/readyz").text == "not ready"
    if second_signal:
        worker.signal(signal.SIGINT)
        assert worker.wait() == 128 + signal.SIGINT
    else:
        peers.storage.heal()
        assert worker.wait() == 0
        eventually(lambda: deployment.queue("worker")["acked"] == 2)
        assert len(deployment.entries(ROOT + "a.png")) == 2
        assert peers.storage.count("Read") == 1, "the sizes of a source share one download"


@pytest.mark.slow
def test_work_that_outlasts_the_drain_stays_in_the_queue(deployment, peers):
    _, worker = deployment.both(SHUTDOWN_DRAIN_TIMEOUT="100", OUTBOUND_REQUEST_TIMEOUT="1h")
    peers.storage.stall("Read")
    peers.storage.put(ROOT + "a.png", picture())
    eventually(lambda: peers.storage.count("Read"))
    assert worker.stop() == 0
    eventually(lambda: deployment.queue("worker")["ready"] == 2)


@pytest.mark.slow
def test_a_bad_file_is_logged_once_and_costs_only_itself(deployment, peers):
    _, worker = deployment.both(MAX_SOURCE_BYTES="1000")
    peers.storage.put(ROOT + "text.jpg", b"not a picture")
    peers.storage.put(ROOT + "large.png", picture() + bytes(1000))
    peers.storage.put(ROOT + "new.avif", picture())
    deployment.convert("good.png")
    deployment.wait_idle()
    errors = {(log["source"], log["stage"]) for log in worker.logs() if log["level"] == "ERROR"}
    assert errors == {(ROOT + "text.jpg", "unsupported_format"), (ROOT + "large.png", "decode")}
    assert worker.metric("thumbnail_worker_outcomes_total", outcome="permanent_failure") == 4
    assert deployment.queue("worker")["acked"] == 6


@pytest.mark.slow
def test_without_a_token_nothing_is_ready_and_sigterm_still_exits_0(deployment, peers):
    peers.oidc.down = True
    serve, worker = deployment.serve(), deployment.worker()
    assert worker.wait_status("/healthz").status("/readyz") == 503
    eventually(lambda: serve.logs("AUTH"))
    assert serve.status("/health") != 200
    assert [serve.stop(), worker.stop()] == [0, 0]
    assert not peers.notification.calls


@pytest.mark.slow
def test_only_the_orchestrator_may_lack_the_right_to_create_its_queue(deployment, peers):
    peers.notification.fail("CreateDurableQueue", "PERMISSION_DENIED", times=1000)
    serve, worker = deployment.serve(), deployment.worker()
    assert worker.wait() == 1
    assert "thumbnail-service-worker-" in worker.stderr
    eventually(lambda: serve.logs("RECONNECT"))
    assert serve.status("/health") == 200


@pytest.mark.slow
def test_a_port_in_use_is_named(deployment):
    with socket.create_server(("", int(deployment.environment["PORT"]))):
        serve = deployment.serve()
        assert serve.wait() == 1
    assert f"cannot listen on 0.0.0.0:{deployment.environment['PORT']}" in serve.stderr


@pytest.mark.slow
def test_probe_ready_tells_whether_the_running_command_is_ready(deployment):
    def probes():
        return [deployment.start(role, "--probe-ready").wait() for role in ("serve", "worker")]

    assert probes() == [1, 1]
    deployment.both()
    assert probes() == [0, 0]


def test_a_video_is_read_in_part_if_its_extension_is_listed(deployment, peers):
    deployment.both(THUMBNAIL_SOURCE_EXTENSIONS="png,mp4")
    film = write_padded(io.BytesIO(), Image.new("RGB", (64, 48), "blue"), 32 * 2**20).getvalue()
    deployment.wait_thumbnails("a.mp4", peers.storage.put(ROOT + "a.mp4", film))
    assert 0 < peers.storage.downloaded < 2**20
