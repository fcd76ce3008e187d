"""Runs the real command on a real folder."""

import json
import os
import subprocess

import pytest

from tests.support import THUMBTRIO, eventually, picture

# Root ignores file permissions, unless it gives up the capabilities to.
UNPRIVILEGED = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
)


class Library:
    """A folder of photographs, and the commands that act on it."""

    def __init__(self, base):
        self.base, self.source = base, base / "photos"
        self.out = self.source / ".thumbs"
        self.flags, self.started = [], []
        self.source.mkdir()

    def use_outside_folder(self):
        self.out = self.base / "thumbs"
        self.flags += ["--out", self.out]

    def add(self, name, data=None):
        path = self.source / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture() if data is None else data)
        return path

    def thumbnail(self, name):
        return self.out / "256x256" / f"{name}.webp"

    def thumbnails(self, size="256x256"):
        folder = self.out / size
        found = [os.path.join(top, name) for top, _, names in os.walk(folder) for name in names]
        return {os.path.relpath(path, folder).removesuffix(".webp") for path in found}

    def command(self, name, *flags):
        return [*UNPRIVILEGED, *THUMBTRIO, name, self.source, *self.flags, *flags]

    def run(self, name, *flags):
        done = subprocess.run(self.command(name, *flags), capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def sync(self, *flags):
        """The counts that are not zero. The failures, by name, are left in `self.failures`."""
        done = self.run("sync", "--json", *flags)
        assert done.stdout, done.stderr
        counts = json.loads(done.stdout)
        failures = counts.pop("failures")
        self.failures = {os.path.relpath(f["source"], self.source): f["reason"] for f in failures}
        assert counts.keys() == {"generated", "unchanged", "removed", "skipped", "failed"}
        assert (done.returncode, counts["failed"]) == (bool(failures), len(failures))
        return {name: count for name, count in counts.items() if count}

    def start(self, name, *flags):
        self.log = self.base / f"log-{len(self.started)}"
        with open(self.log, "w") as log:
            command = self.command(name, *flags)
            self.started.append(
                subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
            )
        return self.started[-1]

    def watch(self, *flags):
        """Returns once the first scan is over, so that what follows is for the watcher to see."""
        process = self.start("watch", *flags)
        eventually(lambda: "[SCAN]" in self.log.read_text() or process.poll() is not None)
        assert process.poll() is None, self.log.read_text()
        return process


@pytest.fixture
def library(tmp_path):
    library = Library(tmp_path)
    yield library
    for process in library.started:
        process.kill()
        process.wait()
    subprocess.run(["chmod", "-R", "u+rwX", tmp_path], check=True)
