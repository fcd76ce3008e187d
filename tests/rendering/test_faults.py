"""Only the file's faults are final."""

import io
import os
import subprocess
import sys

import pytest

from tests.imaging.pictures import saved, scene
from tests.rendering.faulty import running
from thumbtrio import Limits, RenderError, Specification, render
from thumbtrio.rendering import memory, open_render_pool
from thumbtrio.rendering.imaging import conversion
from thumbtrio.rendering.protocol import Cause

SOURCE = saved(scene(), "JPEG")
ICON = [Specification(8, 8)]
# Renders good pictures with less and less room, and prints each outcome.
SQUEEZED = """
import resource, sys, trio, thumbtrio
from pathlib import Path
from thumbtrio.rendering import open_render_pool

async def main():
    for mebibytes in 600, 200, 140, 110, 80, 50:
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20, -1))
        async with open_render_pool(1, thumbtrio.Limits()) as pool:
            results = [(await pool.render(source, WANTED))[0] for source in SOURCES]
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(*(getattr(result, "cause", "rendered") for result in results))

SOURCES = [Path(name).read_bytes() for name in sys.argv[1:]]
WANTED = [thumbtrio.Specification(1024, 1024)]
trio.run(main)
"""


def failure(source=SOURCE, **options):
    with pytest.raises(RenderError) as raised:
        render(source, ICON, **options)
    return raised.value


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("step", ["open_decoder", "plan_for", "draw", "encode"])
@pytest.mark.parametrize(
    "error", [AttributeError("oops"), TypeError("oops"), ImportError("oops"), OSError(24, "oops")]
)
def test_a_bug_or_a_broken_install_is_not_the_files_fault(step, error, monkeypatch):
    monkeypatch.setattr(conversion, step, raising(error))
    reported = failure()
    assert (reported.cause, reported.retryable) == (Cause.INTERNAL, True)
    assert "oops" in str(reported)


def test_nothing_after_decoding_is_called_damage(monkeypatch):
    monkeypatch.setattr(conversion, "draw", raising(ValueError("oops")))
    assert failure().cause is Cause.INTERNAL


@pytest.mark.parametrize("step", ["open_decoder", "encode"])
@pytest.mark.parametrize("error", [MemoryError(), OSError("broken data stream")])
def test_a_codec_that_fails_when_memory_is_short_is_not_believed(step, error, monkeypatch):
    monkeypatch.setattr(conversion, step, raising(error))
    assert not failure().retryable
    monkeypatch.setattr(memory, "is_available", lambda amount: amount < 2**20)
    assert (failure().cause, "out of memory" in str(failure())) == (Cause.INTERNAL, True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies the limit")
def test_no_ulimit_makes_a_good_picture_look_bad(tmp_path):
    picture = scene((3000, 2000))
    for name, options in ("jpeg", {"progressive": True}), ("webp", {"method": 0}), ("tiff", {}):
        picture.save(tmp_path / f"a.{name}", **options)
    picture.save(tmp_path / "a.png", compress_level=1)
    command = [sys.executable, "-c", SQUEEZED, *tmp_path.iterdir()]
    outcomes = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert set(outcomes.split()) == {"rendered", "Cause.INTERNAL"}


async def test_a_process_that_cannot_import_says_why(tmp_path, monkeypatch):
    (tmp_path / "PIL.py").write_text("raise ImportError('libjpeg is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    async with open_render_pool(1, Limits()) as pool:
        [error] = await pool.render(SOURCE, ICON)
    assert (error.cause, "libjpeg is missing" in str(error)) == (Cause.INTERNAL, True)


@pytest.mark.usefixtures("faulty_decoder")
async def test_a_library_that_exits_or_the_kernels_oom_killer_is_not_the_files_fault(monkeypatch):
    kills = iter(range(9))
    monkeypatch.setattr(memory, "count_oom_kills", lambda: next(kills))
    async with open_render_pool(1, Limits()) as pool:
        for code, words in (
            ("os._exit(1)", "exit code 1"),
            ("import signal; signal.raise_signal(9)", "out of memory"),
        ):
            [error] = await pool.render(running(code), ICON)
            assert (error.cause, words in str(error)) == (Cause.INTERNAL, True)


@pytest.mark.parametrize(
    ("field", "flag"),
    [
        ("source_bytes", "--max-source-bytes"),
        ("pixels", "--max-decoded-pixels"),
        ("memory_bytes", "--max-transform-peak-bytes"),
    ],
)
def test_a_limit_names_its_flag(field, flag):
    assert flag in str(failure(limits=Limits(**{field: 10})))


async def test_a_mistaken_call_is_a_type_error():
    with pytest.raises(TypeError, match=r"\[Specification"):
        render(SOURCE, ICON[0])
    with pytest.raises(TypeError, match="not 256"):
        render(SOURCE, [256])
    with pytest.raises(TypeError, match=r"a Path .* not str"):
        render("photo.jpg", ICON)
    with pytest.raises(TypeError, match="binary mode"):
        render(io.StringIO("text"), ICON)
    async with open_render_pool(1, Limits()) as pool:
        with pytest.raises(TypeError, match=r"\[Specification"):
            await pool.render(SOURCE, ICON[0])
