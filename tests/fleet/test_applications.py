"""Variants, descriptions, events and reuse, on a bucket with one process and with a fleet."""

import pytest

from tests.fleet.deployment import Deployment
from tests.fleet.proxy import proxy_for
from tests.mirror.library import json_lines, photo
from tests.mirror.receiver import SECRET
from tests.stored.library import MIGRATED, SIZES, restore_bucket, sizes_in
from tests.support import eventually

pytestmark = pytest.mark.slow

CONFIG = """\
cache-control = "max-age=60"
[variants.avatar]
size = "96x96"
crop = "smart"
format = ["avif", "jpeg"]
[variants.card]
size = "400x"
"""
READY, FAILED, REMOVED = (f"thumbnail.{kind}" for kind in ("ready", "failed", "removed"))


@pytest.fixture(params=["solo", "fleet"])
def deployment(request):
    """In a fleet, only workers render."""
    deployment = request.getfixturevalue(request.param)
    deployment.environment["THUMBTRIO_WEBHOOK_SECRET"] = SECRET
    if request.param == "fleet":
        for _ in range(2):
            deployment.start("worker", "--jobs", "1")
        deployment.flags += ["--jobs", "0"]
    return deployment


def ls(deployment, *flags):
    command = deployment.start("ls", "--json", *flags)
    assert command.wait() == 0, command.log
    return {line["source"]: line for line in json_lines(command.out)}


def rename(deployment, old, new):
    deployment.add(new, deployment.bucket.get(f"photos/{old}")["Body"].read())
    deployment.bucket.delete(f"photos/{old}")


def test_variants_are_described_reused_and_pruned(deployment):
    (config := deployment.folder / "variants.toml").write_text(CONFIG)
    deployment.add("uploads/7f3a", photo())
    deployment.add("uploads/9c1d", b"words")
    assert deployment.sync("--config", config) == {"generated": 1, "skipped": 1}
    listed = ls(deployment)
    assert listed["uploads/9c1d"]["state"] == "skipped"
    assert sizes_in(listed.values()) == {
        "uploads/7f3a": [(600, 400), (96, 96), (96, 96), (400, 267)]
    }
    for thumbnail in listed["uploads/7f3a"]["thumbnails"]:
        stored = deployment.bucket.get(f"photos/.thumbs/{thumbnail['path']}")
        assert stored["ContentLength"] == thumbnail["bytes"]
        assert stored["ContentType"] == f"image/{thumbnail['format']}"
        assert stored["CacheControl"] == "max-age=60"

    rename(deployment, "uploads/7f3a", "a.jpg")
    assert deployment.sync() == {"reused": 1, "removed": 1, "skipped": 1}
    assert deployment.sync("--cache-control", "no-cache") == {"unchanged": 1, "skipped": 1}
    assert deployment.thumbnail("a.jpg", "card")["CacheControl"] == "no-cache"
    assert ls(deployment, "a.jpg")["a.jpg"]["thumbhash"] == listed["uploads/7f3a"]["thumbhash"]

    for flags, removed_and_kept in (["--size", "64"], [0, 3]), (["--prune"], [3, 0]):
        (run := deployment.start("sync", "--json", *flags)).counts()
        assert run.thumbnails == removed_and_kept
    assert (deployment.thumbnails("card"), deployment.thumbnails("64x64")) == (set(), {"a.jpg"})


def test_each_event_is_sent_once(deployment, receiver):
    names = [f"{number}.jpg" for number in range(10)]
    for name in names:
        deployment.add(name, photo())
    deployment.add("bad.jpg", b"words")
    watch = deployment.start("watch", "--json", "--rescan", "1", "--webhook", receiver.url)
    eventually(lambda: len(receiver.received) >= 11)
    rename(deployment, "0.jpg", "new.jpg")
    eventually(lambda: (REMOVED, "0.jpg") in receiver.events() and REMOVED in watch.out)
    watch.terminate()
    assert watch.wait() == 0
    expected = [(READY, name) for name in [*names, "new.jpg"]]
    assert receiver.events() == sorted([*expected, (FAILED, "bad.jpg"), (REMOVED, "0.jpg")])
    printed = [(event["type"], event["data"]["source"]) for event in json_lines(watch.out)]
    assert sorted(printed) == receiver.events()


def test_events_outlast_a_kill_of_their_sender(deployment, receiver):
    deployment.add("a.jpg", photo())
    receiver.status = 503
    watch = deployment.start("watch", "--webhook", receiver.url)
    eventually(lambda: receiver.attempts)
    watch.crash()
    receiver.status = 204
    deployment.sync("--webhook", receiver.url)
    assert set(receiver.events()) == {(READY, "a.jpg")}
    assert receiver.attempts[0] in [event["id"] for event in receiver.received]


def thumbnail_writes(proxy):
    changes = [request for request in proxy.requests if request.startswith(("PUT", "DELETE"))]
    return [request for request in changes if request.endswith(".webp")]


@pytest.mark.parametrize("fleet_or_not", ["solo", "fleet"])
def test_a_bucket_of_version_1_migrates_through_a_kill(request, fleet_or_not):
    deployment = request.getfixturevalue(fleet_or_not)
    restore_bucket(deployment)
    before = deployment.bucket.etags()
    with proxy_for(deployment) as proxy:
        assert ls(deployment)["a.jpg"]["state"] == "current"
        assert deployment.start("status", "--json").counts()["current"] == 2
        assert deployment.bucket.etags() == before

        proxy.drops = lambda request: request.startswith("DELETE")
        doomed = deployment.start("sync")
        eventually(lambda: any(map(proxy.drops, proxy.requests)))
        doomed.crash()
        proxy.drops = lambda request: False
        assert deployment.sync() == MIGRATED
        assert thumbnail_writes(proxy) == []
        assert sizes_in(ls(deployment).values()) == SIZES
    assert not [key for key in deployment.bucket.etags() if key.endswith(".v1.json")]


def test_deleting_the_records_of_version_1_rebuilds_everything(solo):
    restore_bucket(solo)
    for key in solo.bucket.keys("photos/.thumbs/.thumbtrio-records/"):
        solo.bucket.delete(key)
    assert solo.sync() == {"generated": 2, "failed": 1}


def test_an_object_that_we_did_not_write_stays(solo):
    solo.add("a.jpg", photo())
    solo.add(".thumbs/256x256/a.jpg.webp", b"made by hand")
    assert solo.sync() == {"failed": 1}
    solo.bucket.delete("photos/a.jpg")
    solo.sync("--prune")
    assert solo.thumbnail("a.jpg")["Body"].read() == b"made by hand"


def test_named_thumbnails_of_another_deployment_are_never_sources(solo):
    (config := solo.folder / "variants.toml").write_text(CONFIG)
    solo.add("inner/a.jpg", photo())
    with Deployment(solo.bucket, solo.folder, prefix="photos/inner") as inner:
        inner.sync("--config", config, "--out", f"{inner.source}/small")
    assert solo.sync()["generated"] == 1
    assert solo.thumbnails() == {"inner/a.jpg"}
