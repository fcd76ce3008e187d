"""`watch --http` on a bucket, alone and as a fleet's orchestrator."""

from tests.http.origin import TOKEN, Origin
from tests.mirror.library import photo
from tests.support import BLUE, RED

A = "/thumbs/256x256/a%20b.jpg.webp"


def serve(deployment, *flags):
    deployment.environment["THUMBTRIO_HTTP_TOKEN"] = TOKEN
    command = deployment.start("watch", "--http", "0", *flags)
    return Origin(command, command._log)


def stop(origin):
    origin.close()
    origin.process.terminate()
    assert origin.process.wait() == 0, origin.process.log
    assert "WARNING" not in origin.process.log


def test_a_request_follows_a_bucket_with_no_notifications(solo):
    origin = serve(solo, "--jobs", "1", "--http-public", "--cache-control", "max-age=5").wait_for()
    for colour in RED, BLUE:
        solo.add("a b.jpg", photo(colour))
        assert origin.colour(A) == colour
    reply = origin.stranger.get(A)
    assert reply.content == solo.thumbnail("a b.jpg")["Body"].read()
    assert reply.headers["cache-control"] == "max-age=5"
    assert origin.wait_for(current=1).names() == ["a b.jpg"]
    for path in ".thumbs/256x256/a%20b.jpg.webp", "../photos/a%20b.jpg", "x" * 2000 + ".jpg":
        assert origin.status_of_raw(f"/thumbs/256x256/{path}.webp") == 404
    solo.bucket.delete("photos/a b.jpg")
    assert origin.get(A).status_code == 404
    stop(origin)


def test_an_orchestrator_renders_only_for_requests_and_hears_of_the_rest(fleet):
    for name in "a b.jpg", "c.jpg":
        fleet.add(name, photo())
    fleet.add("bad.jpg", b"not a picture")
    origin = serve(fleet, "--jobs", "0").wait_for(pending=3)
    with origin.events() as events:
        assert origin.colour(A) == RED
        assert next(events)["data"]["source"] == "a b.jpg"
        origin.wait_for(current=1, pending=2)
        assert fleet.thumbnails() == {"a b.jpg"}
        fleet.start("worker", "--jobs", "1")
        assert {next(events)["data"]["source"] for _ in range(2)} == {"c.jpg", "bad.jpg"}
    origin.wait_for(current=2, failed=1)
    assert origin.client.post("/api/retry", json={"sources": ["bad.jpg"]}).json() == {"retried": 1}
    stop(origin.wait_for(current=2, failed=1))
