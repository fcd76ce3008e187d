"""Runs the real commands on a real folder."""

import json
import os
import subprocess
import sys
import uuid

import thumbtrio
from tests.support import RED, THUMBTRIO, eventually, picture

# Root ignores file permissions, unless it gives up the capabilities to.
UNPRIVILEGED = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
)
COUNTS = "generated", "reused", "unchanged", "removed", "skipped", "failed"

# For `tamper`: while a file named `outage` lies in SOURCE, reads below `flaky/` fail.
FLAKY_READS = """
import os, sys
from thumbtrio.storage.folder.source import SourceTree
def read(self, path, *rest, real=SourceTree.read):
    if path.startswith("flaky/") and os.path.exists(sys.argv[2] + "/outage"):
        raise OSError(5, os.strerror(5))
    return real(self, path, *rest)
SourceTree.read = read
"""


def photo(colour=RED):
    """No two have the same bytes, so none is a copy of another."""
    return picture(colour) + uuid.uuid4().bytes


def json_lines(text):
    """Those that are whole."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Library:
    """A folder of photographs, and the commands that act on it.

    `sync` calls the library, which is quicker, unless it `spawns` the command.
    """

    def __init__(self, base):
        self.base, self.source = base, base / "photos"
        self.out = self.source / ".thumbs"
        self.flags, self.started, self.spawns = [], [], False
        self.program = THUMBTRIO
        self.source.mkdir()

    def use_outside_folder(self):
        self.out = self.base / "thumbs"
        self.flags += ["--out", self.out]

    def tamper(self, python):
        """From now on, commands run this code first."""
        start = f"{python}\nfrom thumbtrio.cli import main; main()"
        self.program, self.spawns = [sys.executable, "-c", start], True

    def add(self, name, data=None):
        path = self.source / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photo() if data is None else data)
        return path

    def thumbnail(self, name):
        return self.out / "256x256" / f"{name}.webp"

    def thumbnails(self, size="256x256"):
        folder = self.out / size
        found = [os.path.join(top, name) for top, _, names in os.walk(folder) for name in names]
        return {os.path.relpath(path, folder).removesuffix(".webp") for path in found}

    def written(self, pattern="[!.]*/**/*"):
        """Equal before and after, unless a thumbnail came, went or was written."""
        files = (path for path in self.out.glob(pattern) if path.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}

    def command(self, name, *flags):
        return [*UNPRIVILEGED, *self.program, name, self.source, *self.flags, *flags]

    def run(self, name, *flags):
        done = subprocess.run(self.command(name, *flags), capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def sync(self, *flags):
        """The counts of sources that are not zero. `failures` has names, and `result` the rest."""
        self.result = self._spawn_sync(flags) if self.spawns else self._call_sync(flags)
        self.failures = {
            os.path.relpath(failure["source"], self.source): failure["reason"]
            for failure in self.result["failures"]
        }
        return {name: self.result[name] for name in COUNTS if self.result[name]}

    def status(self, *flags):
        return thumbtrio.status(self.source, **self._keywords(flags))

    def ls(self, *flags):
        done = self.run("ls", "--json", *flags)
        assert done.returncode == 0, done.stderr
        return {line["source"]: line for line in json_lines(done.stdout)}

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

    def events(self):
        """What `watch --json` has printed, as types and sources."""
        lines = [line for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [(event["type"], event["data"]["source"]) for event in map(json.loads, lines)]

    def stop(self):
        for process in self.started:
            process.kill()
            process.wait()

    def _spawn_sync(self, flags):
        done = self.run("sync", "--json", *flags)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        failures = result["failures"]
        assert (done.returncode, result["failed"]) == (bool(failures), len(failures))
        return result

    def _call_sync(self, flags):
        result = thumbtrio.sync(self.source, **{"jobs": 1} | self._keywords(flags))
        failures = [{"source": f.source, "reason": f.reason} for f in result.failures]
        names = *COUNTS, "thumbnails_removed", "thumbnails_kept"
        return {name: getattr(result, name) for name in names} | {"failures": failures}

    def _keywords(self, flags):
        keywords = {}
        for word in map(str, [*self.flags, *flags]):
            if word.startswith("--"):
                values = keywords.setdefault(word[2:].replace("-", "_"), [])
            else:
                values.append(word)
        return {name: v[0] if len(v) == 1 else v or True for name, v in keywords.items()}
