"""/thumbs/, on a real folder."""

import io
import os
import shutil

import pytest
from PIL import Image

from tests.support import BLUE, GREEN, RED, colour_of, eventually, picture

pytestmark = pytest.mark.slow

A = "/thumbs/256x256/a.jpg.webp"


def test_a_request_straight_after_a_change_gets_the_new_picture(library, serve):
    origin = serve()
    for colour in [RED, GREEN, BLUE] * 3:
        source = library.add("a.jpg", picture(colour))
        assert origin.colour(A) == colour_of(library.thumbnail("a.jpg")) == colour
    source.unlink()
    assert origin.get(A).status_code == 404


def test_a_request_sees_and_records_what_the_watcher_cannot_see(library, serve):
    os.link(library.add("a.jpg"), library.base / "other name")
    origin = serve().wait_for(current=1)
    assert origin.colour(A) == RED
    with origin.events() as events:
        (library.base / "other name").write_bytes(picture(BLUE))
        assert origin.colour(A) == BLUE
        assert next(events)["type"] == "thumbnail.ready"
    assert library.status().pending == 0
    library.thumbnail("a.jpg").unlink()
    assert origin.colour(A) == colour_of(library.thumbnail("a.jpg")) == BLUE


def test_what_is_not_our_thumbnail_is_never_served(library, serve):
    library.add("a.jpg")
    secret = library.base / "secret"
    secret.write_bytes(b"a secret")
    origin = serve().wait_for(current=1)
    thumbnail = library.thumbnail("a.jpg")
    thumbnail.write_bytes(b"damaged")
    assert origin.colour(A) == RED
    thumbnail.unlink()
    thumbnail.symlink_to(secret)
    reply = origin.get(A)
    assert (reply.status_code, "in the way" in reply.text) == (422, True)
    assert secret.read_bytes() == b"a secret"


def test_caching(library, serve):
    library.add("a.jpg")
    origin = serve("--cache-control", "public, max-age=60")
    assert "no effect" not in library.log.read_text()
    reply = origin.get(A)
    version = origin.json("/api/sources/a.jpg")["thumbnails"][0]["version"]
    assert reply.content == library.thumbnail("a.jpg").read_bytes()
    assert reply.headers.items() >= {
        ("etag", f'"{version}"'),
        ("content-type", "image/webp"),
        ("cache-control", "private, max-age=60"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
    }
    head, known = origin.client.head(A), {"if-none-match": f'"other", W/"{version}"'}
    assert (head.content, head.headers["content-length"]) == (b"", str(len(reply.content)))
    again = origin.get(A, headers=known)
    assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", f'"{version}"')
    assert "immutable" in origin.get(f"{A}?v={version}").headers["cache-control"]

    library.add("a.jpg", picture(BLUE))
    newer = origin.get(f"{A}?v={version}", headers=known)
    assert (newer.status_code, newer.headers["cache-control"]) == (200, "private, no-cache")
    assert colour_of(io.BytesIO(newer.content)) == BLUE


def test_without_a_format_accept_chooses(library, serve):
    library.add("a.jpg")
    library.add("b.webp", picture(BLUE, encoding="WEBP"))
    library.add("b", b"words")
    origin = serve("--size", "64", "--format", "jpeg,webp")
    for accept, format in {"image/webp,*/*": "WEBP", "*/*": "JPEG"}.items():
        reply = origin.get("/thumbs/64x64/a.jpg", headers={"accept": accept})
        assert (Image.open(io.BytesIO(reply.content)).format, reply.headers["vary"]) == (
            format,
            "Accept",
        )
    assert "vary" not in origin.get("/thumbs/64x64/a.jpg.webp").headers
    assert origin.colour("/thumbs/64x64/b.webp") == BLUE


def test_a_shortened_name_is_served_at_its_path(library, serve):
    for last, colour in {"a": RED, "b": BLUE}.items():
        library.add(f"trips/{'x' * 250}{last}.jpg", picture(colour))
    origin = serve().wait_for(current=2)
    paths = [found["thumbnails"][0]["path"] for found in origin.json("/api/sources")["sources"]]
    assert all("~" in path for path in paths)
    assert [origin.colour(f"/thumbs/{path}") for path in paths] == [RED, BLUE]


def test_only_configured_thumbnails_of_sources_are_found(library, serve):
    for name in "a.jpg", "raw/b.jpg", ".hidden/c.jpg", "notes.txt":
        library.add(name)
    library.add("README", b"words")
    library.add("bad.jpg", b"")
    (outside := library.base / "outside.jpg").write_bytes(picture())
    (library.source / "link.jpg").symlink_to(outside)
    library.sync()
    origin = serve("--size", "256x256", "--exclude", "raw/")
    assert (library.out / "512x512/a.jpg.webp").exists()
    state = [str(path.relative_to(library.out)) for path in library.out.glob(".*/*")]
    assert state
    below = ["raw/b.jpg", ".hidden/c.jpg", "notes.txt", "README", "absent.jpg", "link.jpg", "raw"]
    below += ["../outside.jpg", "%2e%2e%2foutside.jpg", "..%5coutside.jpg", f"{outside}", "./a.jpg"]
    below += [".thumbs/256x256/a.jpg.webp", "a.jpg%00", "a.jpg/", "x" * 5000 + ".jpg", ""]
    paths = [f"256x256/{name}{suffix}" for name in below for suffix in ("", ".webp")]
    paths += ["512x512/a.jpg.webp", "64x64/a.jpg", "256x256/a.jpg.png", "../a.jpg", "a.jpg", ""]
    paths += [*state, *(f"256x256/../{name}" for name in state), ".thumbtrio", "256x256"]
    assert [path for path in paths if origin.status_of_raw(f"/thumbs/{path}") != 404] == []
    for path in "/api/sources/../outside.jpg", "/static/../app.py", "/api/a.jpg", "/api/sources/":
        assert origin.status_of_raw(path) == 404
    failed = origin.get("/thumbs/256x256/bad.jpg.webp")
    assert (failed.status_code, failed.headers["cache-control"]) == (422, "no-store")
    assert failed.json()["detail"] == library.failures["bad.jpg"]
    assert origin.client.put(A).status_code == 405


def test_it_serves_on_after_the_thumbnails_are_deleted(library, serve):
    library.add("a.jpg")
    origin = serve().wait_for(current=1)
    with origin.events() as events:
        shutil.rmtree(library.out)
        assert origin.get(A).status_code in (200, 503)
        list(events)  # It ends, so that its reader starts afresh too.
    eventually(lambda: origin.get(A).status_code == 200)
    origin.wait_for(current=1)


def test_it_says_to_try_again_while_a_disk_is_away(library, serve, mount):
    library.use_outside_folder()
    library.out.mkdir()
    disk = mount("bind", library.out)
    library.add("a.jpg")
    origin = serve("--state", library.base / "state").wait_for(current=1)
    disk.unmount()
    eventually(lambda: "unmounted; waiting" in library.log.read_text())
    for path in A, "/api/status", "/api/events":
        reply = origin.get(path)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    disk.mount()
    eventually(lambda: origin.get(A).status_code == 200)
