"""`watch --http`, as a process that a test calls."""

import http.client
import io
import json
import re
from contextlib import closing, contextmanager

import httpx

from tests.support import PATIENCE, colour_of, eventually

TOKEN = "the-token"


class Origin:
    """`client` has the token, and `stranger` has none. `log` is a path."""

    def __init__(self, process, log):
        self.process, self.log = process, log
        eventually(lambda: "/?token=" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        self.link, self.url, port = re.search(
            r"((http://\S+:(\d+))/\?token=\S+)", log.read_text()
        ).groups()
        self.port = int(port)
        options = {"base_url": self.url, "timeout": PATIENCE, "trust_env": False}
        self.client = httpx.Client(headers={"authorization": f"Bearer {TOKEN}"}, **options)
        self.stranger = httpx.Client(**options)
        self.get = self.client.get

    def json(self, path, **parameters):
        return self.get(path, params=parameters or None).raise_for_status().json()

    def colour(self, path):
        return colour_of(io.BytesIO(self.get(path).raise_for_status().content))

    def names(self, **parameters):
        return [found["source"] for found in self.json("/api/sources", **parameters)["sources"]]

    def wait_for(self, **counts):
        """Until no scan runs, and these are all the counts that are not zero."""

        def is_so():
            status = self.get("/api/status").json()
            found = {state: n for state, n in status.get("counts", {}).items() if n}
            return found == counts and not status.get("scanning", True)

        eventually(is_so)
        return self

    def status_of_raw(self, path):
        """With the path sent as it is, which httpx would tidy."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path, headers=dict(self.client.headers))
            return connection.getresponse().status

    @contextmanager
    def events(self):
        with self.client.stream("GET", "/api/events") as reply:
            assert reply.headers["content-type"] == "text/event-stream"
            lines = reply.iter_lines()
            yield (json.loads(line[5:]) for line in lines if line.startswith("data:"))

    def close(self):
        self.client.close()
        self.stranger.close()
