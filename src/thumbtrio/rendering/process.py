"""The parent's handle on one render process."""

import fcntl
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import trio

from thumbtrio.rendering import memory
from thumbtrio.rendering.blocks import MAX_PASSES, extent
from thumbtrio.rendering.messages import Job, Reply, printable, unpack
from thumbtrio.rendering.protocol import Cause, RenderError

# -P keeps the script's folder, like the current one, out of the import path.
_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("child.py")))
_LARGE_BYTES = 32 * memory.MIB
# All that a process sees of our environment: what Python and the loader need to find code.
_INHERITED = (
    *("HOME", "PYTHONHOME", "PYTHONPATH", "PYTHONPLATLIBDIR", "PYTHONUSERBASE"),
    *("PYTHONNOUSERSITE", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"),
)
_TUNING = {
    # Have glibc keep one picture's memory for the next, and take the rest in huge pages.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{name}={value}"
        for name, value in (
            ("mmap_threshold", _LARGE_BYTES),
            ("trim_threshold", memory.WARM_BYTES),
            ("top_pad", 8 * memory.MIB),
            ("hugetlb", 1),
        )
    ),
    # Some decoders import NumPy, whose idle threads would spin.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",  # LibRaw's.
}
_STARTUP_SECONDS = 60


class RenderProcess:
    """Does one job at a time. After any exception, it can only be closed."""

    def __init__(self) -> None:
        with ExitStack() as resources, ExitStack() as theirs:
            self._source_file = resources.enter_context(_open_anonymous_file())
            self._socket, their_socket = socket.socketpair()
            resources.enter_context(self._socket).setblocking(False)
            theirs.enter_context(their_socket)
            their_lifeline, lifeline = os.pipe()
            resources.callback(os.close, lifeline)
            theirs.callback(os.close, their_lifeline)
            self._child = subprocess.Popen(
                [*_COMMAND, str(self._source_file.fileno())],
                stdin=their_socket.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=(self._source_file.fileno(), their_lifeline),
                env=_environment(),
                process_group=0,  # Ctrl-C is for the parent, which decides when we stop.
            )
            _kill_on_close(their_lifeline, self._child.pid)
            self._resources = resources.pop_all()
        self._ready = False
        self._received = bytearray()
        self._oom_kills = memory.count_oom_kills()

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    async def begin(self, source: bytes, job: Job) -> None:
        """Return once the process is at work on `job`. No failure so far is the source's fault."""
        self._job, self._bytes_left = job, MAX_PASSES * job.limits.source_bytes
        try:
            with trio.fail_after(_STARTUP_SECONDS):
                if not self._ready:
                    await self._expect_empty_answer()
                    self._ready = True
                if len(source) > _LARGE_BYTES:
                    await trio.to_thread.run_sync(self._share, source)
                else:
                    self._share(source)
                _cap_memory(self._child.pid, job.memory + memory.OVERHEAD_BYTES)
                await self._send(job)
                await self._expect_empty_answer()
        except trio.TooSlowError:
            raise _unusable(f"no answer after {_STARTUP_SECONDS} s") from None
        except (EOFError, ConnectionError):
            raise _unusable(f"it died ({await self._ending()})") from None
        except ValueError as error:
            raise _unusable(str(error)) from None

    async def wait(self, seconds: float) -> Reply | range | None:
        """The reply to the job, the blocks to `supply`, or None if neither comes in time."""
        job = self._job
        try:
            with trio.move_on_after(seconds):
                reply = unpack(await self._receive(job.max_header_bytes + job.memory), job)
                if isinstance(reply, range):
                    self._bytes_left -= extent(reply, job.length)[1]
                    if self._bytes_left < 0:
                        raise ValueError("it reads more than it may")
                elif job.length > _LARGE_BYTES:
                    self._source_file.truncate(0)
                return reply
        except (EOFError, ConnectionError):
            raise await self._crash() from None
        except ValueError as error:
            message = f"the render process gave an invalid reply: {printable(str(error))}"
            raise RenderError(Cause.CRASHED, message) from None
        return None

    def supply(self, blocks: bytes) -> None:
        self._share(blocks)
        # If it has died, `wait` says how. One that does not listen is left to run out of time.
        with suppress(ConnectionError, BlockingIOError):
            self._socket.send(pickle.dumps(len(blocks)))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._child.send_signal(signal.SIGSTOP)
        yield
        self._child.send_signal(signal.SIGCONT)

    async def aclose(self) -> None:
        """Kill the process and wait until its memory is free, even if cancelled."""
        self._child.kill()
        self._resources.close()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._child.wait)

    def _share(self, source: bytes) -> None:
        self._source_file.seek(0)
        self._source_file.write(source)
        self._source_file.flush()

    async def _send(self, job: object) -> None:
        data = pickle.dumps(job)
        while data:
            try:
                data = data[self._socket.send(data) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)

    async def _receive(self, most: int) -> bytes:
        """One answer. Loses nothing if cancelled. Raises ValueError if it is over `most` bytes."""
        received = self._received
        while len(received) < (end := 8 + int.from_bytes(received[:8])):
            if len(received) >= 8 and end > 8 + most:
                raise ValueError("it is too long")
            await trio.lowlevel.wait_readable(self._socket)
            if not (chunk := self._socket.recv(2**16 + len(received))):
                raise EOFError
            received += chunk
        self._received = received[end:]
        return bytes(memoryview(received)[8:end])

    async def _expect_empty_answer(self) -> None:
        if complaint := await self._receive(2**16):
            raise ValueError(printable(complaint.decode(errors="replace")))

    async def _ending(self) -> str:
        # An interpreter that exits closes its socket first: give it time to say how it ended.
        with trio.move_on_after(1):
            while self.alive:  # noqa: ASYNC110
                await trio.sleep(0.005)
        await self.aclose()
        status = self._child.returncode
        return signal.strsignal(-status) or "a signal" if status < 0 else f"exit code {status}"

    async def _crash(self) -> RenderError:
        message = f"the render process died ({await self._ending()})"
        status = self._child.returncode
        if status == -signal.SIGKILL and memory.count_oom_kills() > self._oom_kills:
            return RenderError(Cause.INTERNAL, f"out of memory: {message}")
        if memory.ulimit() < self._job.memory + memory.OVERHEAD_BYTES:
            return RenderError(Cause.INTERNAL, f"{message}, under a ulimit that allows too little")
        # Bad data makes a decoder fault or abort. An exit is our code, or a library, giving up.
        return RenderError(Cause.CRASHED if status < 0 else Cause.INTERNAL, message)


def _unusable(reason: str) -> RenderError:
    return RenderError(Cause.INTERNAL, f"cannot run a render process: {reason}")


def _environment() -> dict[str, str]:
    return _TUNING | {name: os.environ[name] for name in _INHERITED if name in os.environ}


def _cap_memory(pid: int, amount: int) -> None:
    """Other kernels than Linux take such a limit, but do not apply it to what malloc maps."""
    if sys.platform == "linux":
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.prlimit(pid, resource.RLIMIT_DATA, (min(amount, memory.ulimit()), hard))


def _open_anonymous_file() -> BinaryIO:
    """Sources cross in shared memory: a socket would wake both sides for every 200 kB."""
    if hasattr(os, "memfd_create"):  # Even on Linux, builds of Python such as conda's lack it.
        return open(os.memfd_create("thumbtrio-source"), "r+b")
    return tempfile.TemporaryFile()


def _kill_on_close(pipe: int, pid: int) -> None:
    """Have the kernel kill `pid` when the pipe's other end closes, as it does however we die.

    Elsewhere than on Linux, an orphan ends when it next uses its socket.
    """
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, pid)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
