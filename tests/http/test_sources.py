"""/api/, on a real folder."""

import json
import os
import shutil

import pytest

from tests.support import BLUE, eventually, picture

pytestmark = pytest.mark.slow


def test_files_are_described_as_ls_describes_them(library, serve):
    for name in "b.jpg", "trips/Rome.jpg", "trips/2020/c.jpg":
        library.add(name)
    library.add("bad.jpg", b"")
    library.add("notes.txt", b"words")
    library.add("README", b"words")
    for _ in "first run", "restart":
        origin = serve("--size=100x", "--format=webp,jpeg").wait_for(current=3, failed=1, skipped=2)
        listed = [json.loads(line) for line in library.run("ls", "--json").stdout.splitlines()]
        listed.sort(key=lambda found: found["source"])
        page = {"sources": listed, "next": None, "total": 6}
        eventually(lambda: origin.json("/api/sources") == page)  # noqa: B023
        assert [origin.json(f"/api/sources/{found['source']}") for found in listed] == listed
        groups = [{"state": f["state"], "reason": f["reason"], "count": 1} for f in listed]
        problems = origin.json("/api/problems")["groups"]
        assert sorted(problems, key=str) == sorted((g for g in groups if g["reason"]), key=str)
        assert origin.json("/api/status")["variants"] == [
            {"name": "100x", "formats": ["webp", "jpeg"], "width": 100, "height": None}
        ]
        with origin.events() as events:
            origin.process.terminate()
            assert list(events) == []  # The stream ends, and is not cut.
        assert origin.process.wait() == 0


def test_listings_are_filtered_and_paged(library, serve):
    names = ["a.jpg", "trips/2020/c.jpg", "trips/Rome.jpg", "trips/bad.jpg", "z.txt"]
    for name in names:
        library.add(name, b"" if "bad" in name else None)
    origin = serve().wait_for(current=3, failed=1, skipped=1)
    assert origin.names(prefix="trips/") == names[1:4]
    assert origin.names(q="rOME") == ["trips/Rome.jpg"]
    assert origin.names(state=["failed", "skipped"]) == names[3:]
    assert origin.names(reason="its extension, .txt, is not supported") == ["z.txt"]
    first = origin.json("/api/sources", prefix="trips/", delimiter="/", limit=1)
    assert first["folders"] == [{"name": "2020", "path": "trips/2020/", "sources": 1}]
    last = origin.json("/api/sources", prefix="trips/", delimiter="/", cursor=first["next"])
    assert [f["source"] for f in first["sources"] + last["sources"]] == names[2:4]
    assert (first["total"], last["total"], last["next"], "folders" in last) == (2, 2, None, False)
    for name, value in {"state": "odd", "limit": 0, "cursor": "x", "delimiter": "-"}.items():
        reply = origin.get("/api/sources", params={name: value})
        assert (reply.status_code, reply.json()["detail"][: len(name)]) == (400, name)
    assert origin.get("/api/sources/absent.jpg").status_code == 404


def test_the_listing_and_the_events_follow_changes(library, serve):
    library.add("old/a.jpg")
    origin = serve().wait_for(current=1)
    with origin.events() as events:
        library.add("b.jpg", picture(BLUE))
        event = next(events)
        origin.wait_for(current=2)
        assert event["type"] == "thumbnail.ready"
        eventually(lambda: event["data"] == origin.json("/api/sources/b.jpg"))
        library.add("b.jpg", b"")
        assert next(events)["type"] == "thumbnail.failed"
        shutil.rmtree(library.source / "old")
        assert next(events)["type"] == "thumbnail.removed"
    origin.wait_for(failed=1)
    assert origin.names() == ["b.jpg"]


def test_a_change_that_sends_no_event_does_not_stay_pending(library, serve):
    touched = library.add("a.jpg")
    origin = serve().wait_for(current=1)
    touched.touch()
    library.add("README", b"words")
    origin.wait_for(current=1, skipped=1)


def test_a_name_may_hold_any_bytes(library, serve):
    name = os.fsdecode(b"\xff/\xfe\n<b>%41?#\\ +.jpg")
    escaped = "%FF/%FE%0A%3Cb%3E%2541%3F%23%5C%20%2B.jpg"
    library.add(name)
    library.add(name + "2.jpg", b"")
    origin = serve().wait_for(current=1, failed=1)
    first = origin.json("/api/sources?limit=1&prefix=%FF/&q=%FE")
    assert first["sources"] == [origin.json(f"/api/sources/{escaped}")]
    assert first["sources"][0]["source"] == name
    assert origin.names(cursor=first["next"]) == [name + "2.jpg"]
    assert origin.get(f"/thumbs/256x256/{escaped}.webp").status_code == 200
    body = json.dumps({"sources": [name + "2.jpg"]})
    assert origin.client.post("/api/retry", content=body).json() == {"retried": 1}


def test_a_retry_takes_only_failed_sources(library, serve):
    library.add("a.jpg")
    library.add("b.jpg", picture(BLUE))
    library.add("bad.jpg", b"")
    library.sync()
    library.add("c.jpg")
    library.thumbnail("c.jpg").write_bytes(b"someone else's")
    origin = serve().wait_for(current=2, failed=2)
    reason = origin.json("/api/sources/c.jpg")["reason"]
    assert origin.get("/thumbs/256x256/c.jpg.webp").status_code == 422
    library.thumbnail("c.jpg").unlink()
    assert origin.client.post("/api/retry", json={"reason": reason}).json() == {"retried": 1}
    origin.wait_for(current=3, failed=1)
    reply = origin.client.post("/api/retry", json={"sources": ["a.jpg", "bad.jpg", "../x.jpg"]})
    assert (reply.status_code, reply.json()) == (202, {"retried": 1})
    origin.wait_for(current=3, failed=1)
    for body in "", "{}", "[]", '{"sources": "a.jpg"}':
        assert origin.client.post("/api/retry", content=body).status_code == 400
