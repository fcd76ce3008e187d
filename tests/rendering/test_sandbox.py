"""What a decoder can reach. Each attempt is on a file, socket or process of the test's own."""

import mmap
import os
import pickle
import re
import socket
import sys
from pathlib import Path

import pytest

from tests.imaging.pictures import saved, scene
from tests.imaging.test_limits import SOURCES
from tests.rendering.faulty import GIF, proc, render_processes, running
from thumbtrio import Limits, Specification, render
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.protocol import Cause

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines a process"),
    pytest.mark.usefixtures("faulty_decoder"),
]
ICON = [Specification(8, 8)]


def has_landlock():
    from thumbtrio.rendering.sandbox.libc import call

    try:
        return call("syscall", 444, None, 0, 1) > 0
    except OSError:
        return False


async def refused(pool, code):
    attempt = f"try:\n {code}\nexcept OSError: pass\nelse: raise ValueError('it worked')"
    return await pool.render(running(attempt), ICON) == render(GIF, ICON)


async def test_a_process_inherits_no_secret(monkeypatch):
    for name in "AWS_SECRET_ACCESS_KEY", "CLIENT_SECRET", "PYTHON_TOKEN":
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/libraries", prepend=":")
    async with open_render_pool(1, Limits()) as pool:
        await pool.render(GIF, ICON)
        environment = proc(*render_processes(), "environ")
    assert "hunter2" not in environment
    assert "LD_LIBRARY_PATH=/libraries" in environment


async def test_a_decoder_cannot_connect_start_signal_or_change_anything(tmp_path):
    file = tmp_path / "file"
    file.write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with open_render_pool(1, Limits()) as pool:
            assert not await refused(pool, "os.getpid()")
            for code in (
                f"import socket; socket.socket().connect({server.getsockname()})",
                "import socket; socket.socket(type=socket.SOCK_DGRAM)",
                "import socket; socket.socket(socket.AF_UNIX)",
                "os.fork() or os._exit(0)",
                f"os.kill({os.getpid()}, 0)",
                f"open('{file}', 'a')",
                f"os.chmod('{file}', 0o777)",
                f"os.truncate('{file}', 0)",
                f"os.unlink('{file}')",
                "import mmap; mmap.mmap(-1, 4096, flags=mmap.MAP_SHARED)",
                "import resource; resource.prlimit(0, resource.RLIMIT_DATA, (-1, -1))",
            ):
                assert await refused(pool, code), code


async def test_only_a_file_can_be_mapped_shared_and_only_for_reading():
    def mapping(descriptor, protection, flags=mmap.MAP_SHARED):
        # Not through Python's mmap, which would fail at duplicating the descriptor.
        call = f"ctypes.CDLL(None).mmap(None, 1, {protection}, {flags}, {descriptor}, 0)"
        return f"import ctypes, sys\n if {call} == -1: raise OSError"

    source_file = "int(sys.argv[1])"  # It is open for writing.
    async with open_render_pool(1, Limits()) as pool:
        assert not await refused(pool, mapping(source_file, mmap.PROT_READ))
        assert await refused(pool, mapping(source_file, mmap.PROT_READ | mmap.PROT_WRITE))
        assert await refused(pool, mapping(-1, mmap.PROT_READ, mmap.MAP_SHARED | mmap.MAP_ANON))


@pytest.mark.skipif(not has_landlock(), reason="the kernel has no Landlock")
async def test_a_decoder_reads_only_code(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("SECRET=1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    async with open_render_pool(1, Limits()) as pool:
        assert not await refused(pool, "open(os.__file__).read()")
        assert await refused(pool, f"open('{tmp_path}/.env')")
        assert await refused(pool, f"os.listdir('{tmp_path}')")
        assert await refused(pool, f"open('/proc/{os.getpid()}/environ')")


@pytest.mark.slow
async def test_every_decoder_and_encoder_works_when_confined():
    picture = scene((600, 500))
    sources = [saved(picture, name) for name in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "ICO")]
    sources += [saved(picture, "AVIF", speed=10), saved(picture.convert("F"), "TIFF")]
    sources += [SOURCES[name] for name in ("JPEG2000", "JPEG XL", "PSD", "PDF", "SVG", "DNG")]
    sources += [SOURCES[name] for name in ("EXR", "Radiance", "TGA", "compressed DDS")]
    sources += [path.read_bytes() for path in Path(__file__).parents[1].glob("imaging/*.heic")]
    wanted = [Specification(40, 40, name) for name in ("png", "jpeg", "gif", "webp", "avif")]
    async with open_render_pool(1, Limits()) as pool:
        for source in sources:
            assert await pool.render(source, wanted) == render(source, wanted)


@pytest.mark.slow
async def test_bytecode_is_saved_for_what_is_imported_later(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    async with open_render_pool(1, Limits()) as pool:
        assert await pool.render(GIF, ICON) == render(GIF, ICON)
    assert list(tmp_path.rglob("numpy/__init__.*.pyc"))


async def test_memory_is_capped_whatever_a_header_claims():
    limit = 2**30
    async with open_render_pool(1, Limits(memory_bytes=limit)) as pool:
        assert await pool.render(running(f"bytes({limit})"), ICON) == render(GIF, ICON)
        [error] = await pool.render(running(f"bytes({3 * limit})"), ICON)
        assert error.cause is Cause.OVER_LIMIT
        assert "--max-transform-peak-bytes" in str(error)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.slow
async def test_a_reply_that_is_not_plain_data_costs_its_source_alone(tmp_path):
    replies = [
        pickle.dumps(Trap(tmp_path / "made")) + b"\n",
        b"[" * 5000 + b"\n",
        b"1\n",
        b"99999999999999\n",
        b'{"facts": null, "results": []}\n',
        b'{"facts": null, "results": [[9, 1, 1]]}\nshort',
        b'{"facts": ["image", 1, 1, "<script>"], "results": [[1, 1, 1]]}\nx',
        b'{"facts": ["image", 1, 1, "%s"], "results": [[1, true, -1]]}\nx' % (b"A" * 28),
        b'{"error": ["unheard of", "words"]}\n',
    ]
    frames = [len(reply).to_bytes(8) + reply for reply in replies] + [b"\xff" * 8]
    async with open_render_pool(1, Limits()) as pool:
        for frame in frames:
            code = f"import time; os.write(0, {frame!r}); time.sleep(3600)"
            error = (await pool.convert(running(code), ICON)).error
            assert (error.cause, "invalid reply" in str(error)) == (Cause.CRASHED, True), frame
        assert await pool.render(GIF, ICON) == render(GIF, ICON)
    assert not (tmp_path / "made").exists()


async def test_a_message_is_one_short_line():
    async with open_render_pool(1, Limits()) as pool:
        [error] = await pool.render(running(r"raise ValueError('a\n\x1b\ud800b' * 9999)"), ICON)
    assert re.fullmatch("damaged image: [ab ]{200,300}", str(error))
