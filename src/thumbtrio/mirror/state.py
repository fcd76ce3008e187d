"""The state folder: where it is by default, its lock, and keeping it private. All of it blocks."""

import fcntl
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from thumbtrio.core.errors import UsageError
from thumbtrio.storage.folder.files import (
    AS_FILE,
    AS_FOLDER,
    AS_NEW_FILE,
    Descriptor,
    is_file,
    make_folders,
    retry_if_removed,
    status_of,
)
from thumbtrio.storage.folder.mounts import disk_at

STATE_FOLDER = ".thumbtrio-state"  # Its name inside --out.

_LOCK = "lock"
_DATABASES = ("records.db", "queue.db", "events.db")
# SQLite would create these as the umask says. Its own side files take their database's mode.
_CREATED_FIRST = (*_DATABASES, "queue.db.lock", "events.db.lock")
_STATE_FILE = re.compile(r"lock|(.+\.db)(?:-wal|-shm|-journal|\.lock)?", re.DOTALL).fullmatch
_PARTIAL_COPY = ".thumbtrio-copy"


def default_state(out: Path | None, out_root: str) -> Path:
    """`out` is a real path, or None for a bucket. Do not resolve the result: it may be a link.

    SQLite's log does not work on network and FUSE mounts, and FAT keeps nothing private.
    """
    if out and disk_at(os.path.join(out, "")).is_native:
        return out / STATE_FOLDER
    home = os.path.expanduser(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    name = xxh3_64_hexdigest(os.fsencode(out or out_root))
    return Path(os.path.realpath(os.path.join(home, "thumbtrio")), name)


def check_state(path: Path, owned: bool) -> None:
    """Raises UsageError at a link. A folder is `owned` unless the user chose it with --state."""
    with _explaining(path), suppress(FileNotFoundError), _open(path, owned) as folder:
        _our_files(path, folder.fd, owned)


@contextmanager
def locked_state(path: Path, *, former: Path | None, owned: bool) -> Iterator[None]:
    """Create the state, make it private, and keep other runs out. Raises UsageError.

    A state that an earlier release left at `former` is moved here first.
    """
    with ExitStack() as held:
        with _explaining(path):
            folder = retry_if_removed(lambda: _create_and_lock(path, owned, held))
            if former and former != path and os.path.lexists(former):
                with _explaining(former):
                    _move_from(former, folder)
            for name, status in _our_files(path, folder, owned).items():
                if status.st_nlink > 1 and name != _LOCK:
                    _copy(name, folder, folder)
                elif stat.S_IMODE(status.st_mode) != 0o600:
                    _make_private(name, folder, 0o600)
            for name in _CREATED_FIRST:
                with suppress(FileExistsError):
                    Descriptor(name, AS_NEW_FILE, folder).close()
        yield


def _create_and_lock(path: Path, owned: bool, held: ExitStack) -> int:
    make_folders(path, 0o700)
    folder = held.enter_context(_open(path, owned)).fd
    lock = _our_files(path, folder, owned).get(_LOCK)
    # After `cp -al` two states share one lock file. The folder's own lock guards its replacement.
    _lock(folder, path)
    if lock and lock.st_nlink > 1:
        os.unlink(_LOCK, dir_fd=folder)
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    _lock(held.enter_context(Descriptor(_LOCK, flags, folder)).fd, path)
    if owned:
        _make_private(".", folder, 0o700)
    return folder


def _move_from(former: Path, folder: int) -> None:
    """A database arrives after its log and leaves before it, so a kill never parts the two."""
    with _open(former, owned=True) as old:
        files = _our_files(former, old.fd, owned=True)
        if _LOCK in files:
            with Descriptor(_LOCK, AS_FILE, old.fd) as lock:  # Some mounts cannot reopen to write.
                _lock(lock.fd, former, fcntl.LOCK_SH)
        for database in (name for name in _DATABASES if name in files):
            if (arrived := status_of(database, folder)) and arrived.st_size:
                continue
            with suppress(FileNotFoundError):
                os.unlink(f"{database}-wal", dir_fd=folder)
            for name in (f"{database}-wal", database):
                if name in files:
                    _copy(name, old.fd, folder)
        os.fsync(folder)
        for name in sorted(files, key=lambda name: name not in _DATABASES):
            os.unlink(name, dir_fd=old.fd)
    with suppress(OSError):  # It holds something that is not ours.
        os.rmdir(former)


def _open(path: Path, owned: bool) -> Descriptor:
    if owned and path.is_symlink():
        raise _link_refusal(path)
    return Descriptor(path, AS_FOLDER if owned else AS_FOLDER & ~os.O_NOFOLLOW)


def _our_files(path: Path, folder: int, owned: bool) -> dict[str, os.stat_result]:
    """Raises UsageError unless each is a regular file."""
    files = {}
    for name in os.listdir(folder):
        match = _STATE_FILE(name)
        if (
            match
            and (owned or match[1] in (None, *_DATABASES))
            and (found := status_of(name, folder))
        ):
            if stat.S_ISLNK(found.st_mode):
                raise _link_refusal(path / name)
            if not is_file(found):
                raise UsageError(f"{path / name} is not a regular file: remove it")
            files[name] = found
    return files


def _lock(fd: int, path: Path, kind: int = fcntl.LOCK_EX) -> None:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UsageError(
            f"another `thumbtrio sync` or `watch` is already running on {path}"
        ) from None


def _copy(name: str, source: int, target: int) -> None:
    """From one folder to another, or onto itself. The copy is private, and appears whole."""
    with suppress(FileNotFoundError):
        os.unlink(_PARTIAL_COPY, dir_fd=target)
    with (
        open(Descriptor(name, AS_FILE, source).fd, "rb") as original,
        open(Descriptor(_PARTIAL_COPY, AS_NEW_FILE, target).fd, "wb") as copy,
    ):
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.fsync(copy)
    os.replace(_PARTIAL_COPY, name, src_dir_fd=target, dst_dir_fd=target)


def _make_private(name: str, folder: int, mode: int) -> None:
    with Descriptor(name, AS_FILE, folder) as file:
        if stat.S_IMODE(os.fstat(file.fd).st_mode) != mode:
            os.fchmod(file.fd, mode)


def _link_refusal(path: Path) -> UsageError:
    return UsageError(
        f"{path} is a link, and links in the state are never followed: remove it. "
        "To keep the state elsewhere, use --state"
    )


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot use the state folder {path}: {error.strerror}") from None
