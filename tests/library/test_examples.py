"""The web applications in examples/, on real servers."""

import io
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest
from PIL import Image

from tests.manual.pages import PROJECT
from tests.support import PATIENCE, eventually, picture

pytestmark = pytest.mark.slow


@contextmanager
def serving(media, *arguments):
    """The server's address is its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    command, environment = [sys.executable, *arguments, address], os.environ | {"MEDIA": str(media)}

    def answers():
        assert server.poll() is None
        with suppress(httpx.ConnectError):
            return client.get("/")

    with (
        subprocess.Popen(command, cwd=PROJECT / "examples", env=environment) as server,
        httpx.Client(base_url=f"http://{address}", timeout=PATIENCE, trust_env=False) as client,
    ):
        try:
            eventually(answers)
            yield client
            server.terminate()
            server.wait(PATIENCE)
        finally:
            server.kill()


def upload(client, data, name="photo.jpg"):
    return client.post("/photos", files={"photo": (name, data)})


def size_at(client, url):
    return Image.open(io.BytesIO(client.get(url).raise_for_status().content)).size


def test_django(tmp_path):
    with serving(tmp_path, "django_photos.py", "runserver", "--noreload") as client:
        described = upload(client, picture(size=(800, 600))).json().values()
        sizes = [(each["width"], each["height"]) for each in described]
        assert sizes == [size_at(client, each["url"]) for each in described]
        assert sizes == [(96, 96), (400, 300)]
        assert upload(client, b"not a picture").status_code == 422
        assert client.post("/photos").status_code == 400


def test_fastapi(tmp_path):
    def outcome_of(data):
        url = f"/photos/{upload(client, data).json()['source']}"
        eventually(lambda: client.get(url).json()["state"] != "pending")
        return client.get(url).json()

    hypercorn = "-m", "hypercorn", "fastapi_photos:app", "--workers", "0", "--bind"
    with serving(tmp_path, *hypercorn) as client:
        photo = outcome_of(picture(size=(800, 600)))
        sizes = [(each["width"], each["height"]) for each in photo["thumbnails"]]
        assert sizes == [size_at(client, f"/thumbs/{each['path']}") for each in photo["thumbnails"]]
        assert sizes == [(96, 72), (400, 300)]
        assert outcome_of(b"not a picture")["state"] == "failed"
        assert upload(client, b"", "notes.txt").status_code == 415
        assert client.get("/thumbs/.thumbtrio.json").status_code == 404
        assert client.get("/photos/absent.jpg").status_code == 404
    with serving(tmp_path, *hypercorn) as client:
        assert client.get(f"/photos/{photo['source']}").json() == photo
