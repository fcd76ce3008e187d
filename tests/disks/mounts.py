"""Real file systems for any test: import the `mount` fixture into a conftest, and call it.

    disk = mount("exfat", tmp_path / "card")
    disk.unmount(); disk.mount()

Whatever is still mounted when the test ends is unmounted. Mark such tests as slow.
"""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support import eventually

FUSE = ["exfat", "sshfs", "rclone", "rclone-cached"]
KINDS = ["tmpfs", "bind", *FUSE]

_SFTP_SERVER = "/usr/lib/openssh/sftp-server"


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def require_root():
    require(sys.platform == "linux" and os.geteuid() == 0, "needs root, on Linux")


def require_programs(*programs):
    for program in programs:
        require(shutil.which(program), f"no {program}: run .ci/disks")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def set_up(*command):
    """A container may give us root and still no right to mount."""
    done = subprocess.run(command, capture_output=True, text=True)
    require(done.returncode == 0, f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _can_open(device):
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError:
        return False
    return True


class Mount:
    """Its files outlast an unmount, except on tmpfs. `options` go to the mounting program."""

    def __init__(self, kind, path, store, options):
        self.kind, self.path, self.is_mounted = kind, path, False
        self._store, self._options = store, options
        self.files = store / "files"
        self.files.mkdir()
        self._processes, self._loop = [], None

    def mount(self):
        if self.kind in FUSE:
            require(_can_open("/dev/fuse"), "needs FUSE")
        getattr(self, "_mount_" + self.kind.replace("-", "_"))()
        self.is_mounted = True

    def unmount(self):
        """Fails if anything on the disk is still open."""
        if self.kind == "rclone-cached":
            eventually(self._is_uploaded)
        run("umount", self.path)
        self._release()

    def break_connection(self):
        """The mount stays, and every call on it fails."""
        self._processes[-1].kill()

    def close(self):
        if self.is_mounted:
            run("umount", "--lazy", self.path)
        for process in self._processes:
            process.kill()
        self._release()

    def _release(self):
        self.is_mounted = False
        while self._processes:
            self._processes.pop().wait()
        if self._loop:
            run("losetup", "--detach", self._loop)
            self._loop = None

    def _mount_tmpfs(self):
        set_up("mount", "-t", "tmpfs", "-o", "mode=755", *self._options, "none", self.path)

    def _mount_bind(self):
        set_up("mount", "--bind", *self._options, self.files, self.path)

    def _mount_exfat(self):
        require_programs("mkfs.exfat", "mount.exfat-fuse", "losetup")
        if not (image := self._store / "image").exists():
            image.touch()
            os.truncate(image, 64 * 2**20)
            run("mkfs.exfat", image)
        self._loop = set_up("losetup", "--find", "--show", image)
        # -d keeps it in the foreground, so that we can wait until it has let go of the image.
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._serve("mount.exfat-fuse", "-d", *self._options, self._loop, self.path, **quiet)

    def _mount_sshfs(self):
        require_programs("sshfs", _SFTP_SERVER)
        near, far = socket.socketpair()
        with near, far:
            self._processes.append(subprocess.Popen([_SFTP_SERVER], stdin=far, stdout=far))
            command = "sshfs", "-f", "-o", "passive", *self._options, f":{self.files}", self.path
            self._serve(*command, stdin=near, stdout=near)

    def _mount_rclone(self, *flags):
        require_programs("rclone")
        own = f"--config={os.devnull}", f"--cache-dir={self._store / 'cache'}", "--quiet"
        self._serve("rclone", "mount", *own, *flags, *self._options, self.files, self.path)

    def _mount_rclone_cached(self):
        self._mount_rclone("--vfs-cache-mode=writes", "--vfs-write-back=100ms")

    def _is_uploaded(self):
        def sizes(top):
            return {p.relative_to(top): p.stat().st_size for p in top.rglob("*") if p.is_file()}

        return sizes(self.path) == sizes(self.files)

    def _serve(self, *command, **streams):
        self._processes.append(process := subprocess.Popen(command, **streams))
        eventually(lambda: os.path.ismount(self.path) or process.poll() is not None)
        assert process.poll() is None, f"{command[0]} failed"


@pytest.fixture
def mount(tmp_path_factory):
    require_root()
    mounts = []

    def mount(kind, path, *options):
        path.mkdir(parents=True, exist_ok=True)
        mounts.append(disk := Mount(kind, path, tmp_path_factory.mktemp(kind), options))
        disk.mount()
        return disk

    yield mount
    for disk in reversed(mounts):
        disk.close()
