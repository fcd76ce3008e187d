"""An orchestrator and its workers as real processes, on RabbitMQ."""

import io
import shutil
import threading

from tests.fleet.deployment import Deployment
from tests.fleet.proxy import proxy_for
from tests.mirror.library import photo
from tests.support import BLUE, GREEN, RED, colour_of, eventually


def colour(fleet, name, size="256x256"):
    return colour_of(io.BytesIO(fleet.thumbnail(name, size)["Body"].read()))


def test_sync_ends_only_when_other_workers_have_finished(fleet):
    for name in ["a.jpg", "b.jpg"]:
        fleet.add(name, photo())
    fleet.add("broken.jpg", b"not a picture")
    sync = fleet.start("sync", "--json", "--jobs", "0")
    with proxy_for(fleet) as proxy:
        proxy.delay = 0.2  # The queue looks empty for seconds while the worker holds it all.
        worker = fleet.start("worker", "--jobs", "1")
        assert sync.counts() == {"generated": 2, "failed": 1}
        assert fleet.thumbnails() == fleet.thumbnails("512x512") == {"a.jpg", "b.jpg"}
        assert "given up" not in sync.failures[fleet.source + "/broken.jpg"]
        reads = [request for request in proxy.requests if request.endswith("/photos/a.jpg")]
        assert sum(request.startswith("GET") for request in reads) == 1

        proxy.delay = 0
        fleet.bucket.delete("photos/broken.jpg")
        fleet.bucket.delete("photos/b.jpg")
        assert fleet.sync("--jobs", "0", "--size", "64", "--prune") == {
            "generated": 1,
            "removed": 1,
        }
        assert (fleet.thumbnails(), fleet.thumbnails("64x64")) == (set(), {"a.jpg"})
        worker.terminate()
        assert worker.wait() == 0
    assert not (fleet.folder / "state").exists()


def test_a_killed_worker_and_a_restarted_broker_leave_nothing_missing_or_stale(fleet, rabbitmq):
    names = {f"{number}.jpg" for number in range(150)}
    for name in names:
        fleet.add(name, photo(GREEN))
    assert fleet.sync("--jobs", "1") == {"generated": 150}
    for name in names:
        fleet.add(name, photo(BLUE))

    def stall_before_the_records(request):
        if request.startswith("PUT") and ".thumbtrio-records" in request:
            stalled.set()
            released.wait()

    sync = fleet.start("sync", "--json", "--jobs", "0")
    stalled, released = threading.Event(), threading.Event()
    with proxy_for(fleet) as proxy:
        proxy.drops = stall_before_the_records
        try:
            doomed = fleet.start("worker", "--jobs", "1")
            assert stalled.wait(120)
            doomed.crash()
            stalled.clear()
            survivor = fleet.start("worker", "--jobs", "1")
            assert stalled.wait(120)
            rabbitmq.kill()
            rabbitmq.start()
        finally:
            released.set()
        assert sync.counts() == {"generated": 150}
        assert "[RECONNECT]" in survivor.log
        assert fleet.start("status", "--json").counts() == {"current": 150}
    assert {colour(fleet, name, size) for name in names for size in ["256x256", "512x512"]} == {
        BLUE
    }


def test_nested_deployments_never_take_each_others_work(fleet, rabbitmq):
    with Deployment(fleet.bucket, fleet.folder, rabbitmq.url, "photos/inner") as inner:
        fleet.add("outer.jpg", photo())
        inner.add("inner.jpg", photo())
        inner_worker = inner.start("worker", "--jobs", "1")
        outer_sync = fleet.start("sync", "--json", "--jobs", "0", "--size", "64")
        assert inner.sync("--jobs", "0") == {"generated": 1}
        assert (outer_sync.poll(), fleet.thumbnails("64x64")) == (None, set())
        fleet.start("worker", "--jobs", "1")
        assert outer_sync.counts()["generated"] == 2
        assert fleet.thumbnails("64x64") == {"outer.jpg", "inner/inner.jpg"}
        assert (inner.thumbnails(), inner.thumbnails("64x64")) == ({"inner.jpg"}, set())
        assert "ERROR" not in inner_worker.log


def test_a_fleet_on_a_shared_folder_starts_afresh_when_its_thumbnails_are_deleted(fleet):
    fleet.source = fleet.folder / "photos"
    fleet.source.mkdir()
    (fleet.source / "a.jpg").write_bytes(photo(RED))
    out = fleet.source / ".thumbs"
    fleet.start("worker", "--jobs", "1")
    assert fleet.sync("--jobs", "0") == {"generated": 1}
    shutil.rmtree(out)
    fleet.start("watch", "--jobs", "0")
    eventually((out / "256x256/a.jpg.webp").exists)


def test_a_wrong_password_is_named_and_not_shown(fleet):
    fleet.flags[1] = fleet.flags[1].replace("@", "-wrong@")
    refused = fleet.start("sync")
    assert (refused.wait(), "ACCESS_REFUSED" in refused.log) == (1, True)
