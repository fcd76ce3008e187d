"""Runs the real commands on a real bucket."""

import json
import os
import signal
import subprocess
import uuid
from contextlib import suppress

import attrs

from tests.fleet import servers
from tests.support import THUMBTRIO


@attrs.frozen
class Bucket:
    """A new bucket, as seen through boto3."""

    endpoint: str
    client: object
    name: str

    @classmethod
    def create(cls, endpoint):
        bucket = cls(endpoint, servers.aws_client("s3", endpoint), f"b{uuid.uuid4().hex[:12]}")
        bucket.client.create_bucket(Bucket=bucket.name)
        return bucket

    @property
    def root(self):
        return f"s3://{self.name}/"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        return set(self.etags(prefix))

    def etags(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return {entry["Key"]: entry["ETag"] for page in pages for entry in page.get("Contents", ())}


class Command(subprocess.Popen):
    def __init__(self, arguments, environment, folder):
        self._out, self._log = (folder / f"{uuid.uuid4().hex}.{kind}" for kind in ("out", "log"))
        with self._out.open("w") as out, self._log.open("w") as log:
            super().__init__(
                arguments, env=environment, stdout=out, stderr=log, start_new_session=True
            )

    @property
    def log(self):
        text = self._log.read_text()
        assert "Traceback" not in text, text
        assert servers.PASSWORD not in text, text
        return text

    @property
    def out(self):
        return self._out.read_text()

    def counts(self):
        """Of a `--json` run, those of sources that are not zero. Also sets `failures`."""
        self.wait()
        log, out = self.log, self.out
        assert out, log
        counts = json.loads(out)
        self.failures = {failure["source"]: failure["reason"] for failure in counts.pop("failures")}
        self.thumbnails = [counts.pop(f"thumbnails_{name}", 0) for name in ("removed", "kept")]
        assert self.returncode == bool(self.failures or counts.get("pending"))
        return {name: count for name, count in counts.items() if count}

    def crash(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


class Deployment:
    def __init__(self, bucket, folder, broker=None, prefix="photos"):
        self.bucket, self.folder, self.prefix = bucket, folder, prefix
        self.source = bucket.root + prefix
        self.flags = ["--broker", broker] if broker else []
        self.environment = servers.aws_environment(bucket.endpoint) | {
            "XDG_STATE_HOME": str(folder / "state"),
            "RECONNECT_BASE_BACKOFF_SECONDS": "0.2",
        }
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._started:
            if command.poll() is None:
                command.crash()

    def start(self, name, *flags):
        source = ["--storage", self.source] if name == "worker" else [self.source]
        arguments = [*THUMBTRIO, name, *source, *self.flags, *flags]
        self._started.append(Command(arguments, self.environment, self.folder))
        return self._started[-1]

    def sync(self, *flags):
        return self.start("sync", "--json", *flags).counts()

    def add(self, name, data):
        self.bucket.put(f"{self.prefix}/{name}", data)

    def thumbnails(self, size="256x256"):
        folder = f"{self.prefix}/.thumbs/{size}/"
        return {key.removeprefix(folder).removesuffix(".webp") for key in self.bucket.keys(folder)}

    def thumbnail(self, name, size="256x256"):
        return self.bucket.get(f"{self.prefix}/.thumbs/{size}/{name}.webp")
