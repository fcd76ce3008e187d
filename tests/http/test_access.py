"""The token, the cookie, other sites, and --http-public."""

import re
import subprocess
import sys

import httpx
import pytest

from tests.http.origin import TOKEN, Origin
from tests.support import eventually

pytestmark = pytest.mark.slow

A = "/thumbs/256x256/a.jpg.webp"
API = "/api/sources", "/api/sources/a.jpg", "/api/status", "/api/problems", "/api/events"


def test_data_needs_the_token(library, serve):
    library.add("a.jpg")
    origin = serve()
    assert origin.url.startswith("http://127.0.0.1:")
    assert TOKEN not in library.log.read_text()
    wrong = [{}, {"authorization": "Bearer other"}, {"authorization": b"Bearer \xff"}]
    for headers in [*wrong, {"cookie": f"thumbtrio-{origin.port}=other"}]:
        for path in A, f"{A}?token={TOKEN}", *API:
            reply = origin.stranger.get(path, headers=headers)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
        assert origin.stranger.post("/api/retry", headers=headers).status_code == 401
    assert "set-cookie" not in origin.stranger.get("/?token=other").headers
    assert "access-control-allow-origin" not in origin.get(A).headers


def test_the_link_sets_a_cookie_that_no_other_page_can_use(library, serve):
    library.add("a.jpg")
    origin = serve()
    browser = origin.stranger
    reply = browser.get(origin.link)
    assert (reply.status_code, reply.headers["location"]) == (303, "/")
    assert reply.headers["set-cookie"].endswith("HttpOnly; SameSite=Strict")
    for headers in {}, {"sec-fetch-site": "same-origin"}, {"origin": origin.url}:
        assert browser.get(A, headers=headers).status_code == 200
    for headers in (
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ):
        assert browser.get(A, headers=headers).status_code == 401
        assert browser.post("/api/retry", headers=headers, json={"reason": "x"}).status_code == 401
    for path in "/", A, f"/?token={TOKEN}":
        assert origin.get(path, headers={"host": "other.example"}).status_code == 421


def test_the_public_get_only_what_all_users_may_read(library, serve):
    names = "a.jpg", "private.jpg", "closed/b.jpg"
    for name in names:
        library.add(name).chmod(0o600 if "private" in name else 0o644)
    library.add("private bad.jpg", b"").chmod(0o600)
    library.add("unreadable/c.jpg").parent.chmod(0)
    library.add("bad.jpg", b"").chmod(0o644)
    library.source.chmod(0o755)
    (library.source / "closed").chmod(0o750)
    origin = serve("--http-public")

    def seen(name):
        page = {"sec-fetch-site": "cross-site", "origin": "https://other.example"}
        reply = origin.stranger.get(f"/thumbs/256x256/{name}.webp", headers=page)
        del reply.headers["date"]
        return reply.status_code, dict(reply.headers), reply.content

    status, headers, _ = seen("a.jpg")
    assert (status, headers["access-control-allow-origin"]) == (200, "*")
    assert headers["cache-control"] == "public, no-cache"
    assert origin.stranger.options(A).headers["access-control-allow-methods"] == "GET, HEAD"
    assert seen("bad.jpg")[::2] == (422, b'{"detail":"The source failed"}')
    for name in names[1:]:
        headers = origin.get(f"/thumbs/256x256/{name}.webp").raise_for_status().headers
        assert "access-control-allow-origin" not in headers
        assert headers["cache-control"] == "private, no-cache"
    absent = seen("absent.jpg")
    assert absent[0] == 404
    for name in *names[1:], "private bad.jpg", "unreadable/c.jpg":
        assert seen(name) == absent
    (library.source / "a.jpg").chmod(0o640)
    assert seen("a.jpg") == absent
    assert {origin.stranger.get(path).status_code for path in API} == {401}


@pytest.mark.parametrize(("source", "mode", "status"), [(0o600, "644", 200), (0o644, "640", 404)])
def test_mode_beats_the_sources_permissions(library, serve, source, mode, status):
    library.add("a.jpg").chmod(source)
    assert serve("--http-public", "--mode", mode).stranger.get(A).status_code == status


def test_browse_opens_a_link_that_works_once(library, monkeypatch):
    library.add("a.jpg")
    opened = library.base / "opened"
    monkeypatch.setenv("BROWSER", f"sh -c 'echo \"$0\" > {opened}' %s")
    origin = Origin(library.start("browse", "--quiet"), library.log)
    link = eventually(lambda: opened.exists() and opened.read_text().strip())
    origin.stranger.get(link)
    assert origin.stranger.get(A).status_code == 200
    assert "set-cookie" not in httpx.get(link, trust_env=False).headers
    assert origin.get(A).status_code == 401
    printed = {"authorization": f"Bearer {origin.link.partition('=')[2]}"}
    assert origin.get(A, headers=printed).status_code == 200
    origin.close()


def test_mistakes_are_named(library, serve):
    for flags, problem in (("--http-public",), "needs --http"), (("--http", "x"), "HOST:PORT"):
        done = library.run("watch", *flags)
        assert (done.returncode, problem in done.stderr) == (2, True)
    done = library.run("watch", "--http", str(serve().port))
    assert (done.returncode, "cannot listen on 127.0.0.1" in done.stderr) == (1, True)


def test_without_http_the_server_is_not_imported(library):
    code = f"""if True:
        import sys, trio, thumbtrio, thumbtrio.cli.sync
        async def main():
            async with trio.open_nursery() as nursery:
                await nursery.start(thumbtrio.watch, {str(library.source)!r})
                nursery.cancel_scope.cancel()
        trio.run(main)
        print(*sys.modules)"""
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "thumbtrio.mirror.watch" in modules
    assert not modules & {"thumbtrio.mirror.http", "hypercorn", "starlette", "pydantic"}


def test_the_gallerys_files_need_no_token_and_allow_nothing_from_elsewhere(serve):
    stranger = serve().stranger
    page = stranger.get("/?view=problems")
    policy = page.headers["content-security-policy"]
    assert policy.startswith("default-src 'self';")
    assert "unsafe" not in policy
    assert stranger.get("/", headers={"if-none-match": page.headers["etag"]}).status_code == 304
    files = re.findall(r'"/?(static/[^"]+)"', page.text)
    assert {stranger.get(path).status_code for path in files} == {200}
