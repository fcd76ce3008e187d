"""`sync` and `watch` on a bucket, with the embedded broker."""

import io
import shutil

import pytest
from PIL import Image

from tests.fleet.deployment import Bucket, Deployment
from tests.fleet.proxy import proxy_for
from tests.imaging.videos import write_padded
from tests.mirror.library import photo
from tests.support import BLUE, colour_of, eventually


def test_thumbnails_follow_a_bucket(solo):
    solo.prefix, solo.source = "my photos", solo.bucket.root + "my photos/"
    names = {"a b+c.jpg", "100%.png", "a%20b.jpg", "trips/é.jpg"}
    for name in [*names, "notes.txt"]:
        solo.add(name, photo())
    solo.add("broken.jpg", b"not a picture")
    solo.bucket.put("my photos2/outside.jpg", photo())
    first = solo.start("sync", "--json")
    assert first.counts() == {"generated": 4, "skipped": 1, "failed": 1}
    assert first.failures.keys() == {solo.source + "broken.jpg"}
    assert solo.thumbnails() == solo.thumbnails("512x512") == names
    assert solo.thumbnail("a b+c.jpg")["ContentType"] == "image/webp"

    shutil.rmtree(solo.folder / "state")  # As on another machine: the records are in the bucket.
    solo.add("100%.png", photo(BLUE))
    for name in ["a%20b.jpg", "broken.jpg"]:
        solo.bucket.delete(f"my photos/{name}")
    assert solo.sync() == {"generated": 1, "unchanged": 2, "removed": 1, "skipped": 1}
    assert solo.thumbnails() == names - {"a%20b.jpg"}
    assert colour_of(io.BytesIO(solo.thumbnail("100%.png")["Body"].read())) == BLUE
    assert solo.start("status", "--json").counts() == {"current": 3, "skipped": 1}


def test_a_video_over_the_byte_limit_is_read_in_part_and_rendered_once(solo):
    film = write_padded(io.BytesIO(), Image.new("RGB", (64, 48), BLUE), 8 * 2**20).getvalue()
    for name, counts in ("a.mp4", {"generated": 1}), ("b.mp4", {"reused": 1, "unchanged": 1}):
        solo.add(name, film)
        assert solo.sync("--max-source-bytes", "2MiB") == counts
        assert colour_of(io.BytesIO(solo.thumbnail(name)["Body"].read())) == BLUE


def test_an_unchanged_sync_only_lists_and_a_failed_listing_deletes_nothing(solo):
    names = {f"{number}.jpg" for number in range(5)}
    for name in names:
        solo.add(name, photo())
    assert solo.sync() == {"generated": 5}
    with proxy_for(solo) as proxy:
        assert solo.sync() == {"unchanged": 5}
        bucket = f"/{solo.bucket.name}"
        assert [request for request in proxy.requests if "list-type=2" not in request] == [
            f"HEAD {bucket}",
            f"HEAD {bucket}/photos/.thumbtrio.json",
            f"HEAD {bucket}/photos/.thumbs/.thumbtrio.json",
            f"GET {bucket}/photos/.thumbs/.thumbtrio.json",
        ]
        proxy.drops = lambda request: request.endswith("prefix=photos%2F")
        failed = solo.start("sync")
        assert (failed.wait(), "error: s3://" in failed.log) == (1, True)
    assert solo.thumbnails() == names


def test_out_may_be_a_folder_or_another_bucket_and_the_source_a_folder(solo, tmp_path):
    other = Bucket.create(solo.bucket.endpoint)
    solo.add("a.jpg", photo())
    for out in [tmp_path / "out", other.root]:
        assert solo.sync("--out", out) == {"generated": 1}
    assert (tmp_path / "out/256x256/a.jpg.webp").exists()
    assert "256x256/a.jpg.webp" in other.keys()  # noqa: SIM118
    assert solo.bucket.keys() == {"photos/a.jpg"}

    (tmp_path / "local").mkdir()
    (tmp_path / "local/b.jpg").write_bytes(photo())
    owner, solo.source = solo.source, tmp_path / "local"
    refused = solo.start("sync", "--out", other.root)
    assert (refused.wait(), f"thumbnails of {owner}:" in refused.log) == (2, True)
    assert solo.sync("--out", solo.bucket.root + "local") == {"generated": 1}
    assert solo.bucket.keys("local/256x256/") == {"local/256x256/b.jpg.webp"}


def test_thumbnails_inside_the_source_are_never_sources(solo):
    solo.add("a.jpg", photo())
    for out in ["small", "large"]:
        assert solo.sync("--out", f"{solo.source}/{out}")["generated"] == 1
    solo.source += "/small"
    refused = solo.start("sync")
    assert (refused.wait(), "holds thumbnails" in refused.log) == (2, True)


def test_keys_that_look_like_paths(moto_bucket, tmp_path):
    with Deployment(moto_bucket, tmp_path) as solo:
        for name in ["a/b.jpg", "/a//b.jpg", "x/../a/b.jpg", "logs/../c.txt"]:
            solo.add(name, photo())
        run = solo.start("sync", "--json", "--exclude", "logs")
        assert run.counts() == {"generated": 2, "failed": 1}
        assert "another object" in run.failures[solo.source + "/x/../a/b.jpg"]
        assert solo.thumbnails() == {"a/b.jpg", "/a//b.jpg"}
        assert solo.sync("--exclude", "logs", "--exclude", "x") == {"unchanged": 2}


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        ("s3://no-such-bucket/photos", [], "NoSuchBucket"),
        ("gs://bucket/photos", [], "a folder, or s3://"),
        ("s3://bucket/photos", ["--out", "s3://bucket"], "must not be SOURCE, or contain it"),
        ("s3://bucket/photos", ["--jobs", "0"], "needs --broker"),
    ],
)
def test_bad_usage_is_named(solo, source, flags, cause):
    solo.source = source
    refused = solo.start("sync", *flags)
    assert refused.wait() == 2
    assert cause in refused.log


def test_watch_rescans_a_bucket_that_sends_no_notifications(solo):
    solo.add("old.jpg", photo())
    watch = solo.start("watch", "--rescan", "0.2s")
    eventually(lambda: solo.thumbnails() == {"old.jpg"})
    solo.add("new.jpg", photo())
    solo.bucket.delete("photos/old.jpg")
    eventually(lambda: solo.thumbnails() == {"new.jpg"})
    watch.terminate()
    assert (watch.wait(), "ERROR" in watch.log) == (0, False)
