"""What a program gets for a wrong call, when it runs and from a type checker."""

import asyncio
import functools
import re
import subprocess
import sys

import pytest
import trio

import thumbtrio
from thumbtrio import UsageError
from thumbtrio.mirror.keywords import SyncKeywords, WatchKeywords, keywords_of
from thumbtrio.mirror.settings import MirrorSettings, WatchSettings


def watch(source, **keywords):
    trio.run(functools.partial(thumbtrio.watch, source, **keywords))


@pytest.mark.parametrize("call", [thumbtrio.sync, thumbtrio.status, watch])
@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"sizes": 256}, TypeError, "'sizes'; the nearest is 'size'"),
        ({"json": True}, TypeError, "unexpected keyword 'json'"),
        ({"size": 0}, UsageError, "size: expected a whole number from 1"),
        ({"size": "big"}, UsageError, "size: expected a size such as"),
        ({"size": []}, UsageError, "size: expected a value"),
        ({"size": 2.5}, TypeError, "size cannot be of type float"),
        ({"size": True}, TypeError, "size cannot be of type bool"),
        ({"format": "bmp"}, UsageError, "format: .*webp"),
        ({"quality": [50, 60]}, UsageError, "quality: expected one value"),
        ({"mode": 644}, UsageError, "mode: expected an octal mode"),
        ({"exclude": b"raw"}, TypeError, "exclude cannot be of type bytes"),
        ({"exclude": ""}, UsageError, "exclude: must not be blank"),
        ({"out": ["a", "b"]}, TypeError, "out cannot be of type list"),
        ({"out": False}, TypeError, "out cannot be of type bool"),
        ({"out": "a\0b"}, UsageError, "out: must not contain a null"),
        ({"config": "absent.toml"}, UsageError, "cannot read --config absent.toml"),
        ({"force": 2}, TypeError, "force: expected True or False"),
        ({"jobs": -1}, UsageError, "jobs: expected a whole number"),
        ({"jobs": True}, TypeError, "jobs: expected a whole number"),
        ({"render_timeout": 0}, UsageError, "render_timeout: expected a positive"),
        ({"webhook_secret": b"hush"}, TypeError, "webhook_secret cannot be of type bytes$"),
    ],
)
def test_a_wrong_keyword_is_named_and_nothing_is_done(
    call, keywords, error, message, photos, monkeypatch
):
    monkeypatch.chdir(photos)
    if call is thumbtrio.status and error is UsageError:  # It first needs something to compare.
        thumbtrio.sync(photos, exclude="*.jpg")
    before = sorted(photos.iterdir())
    with pytest.raises(error, match=message):
        call(photos, **keywords)
    assert sorted(photos.iterdir()) == before


@pytest.mark.parametrize("call", [thumbtrio.sync, thumbtrio.status, watch])
@pytest.mark.parametrize(
    ("source", "error"),
    [(None, TypeError), (b"a", TypeError), ("", UsageError), ("\0", UsageError)],
)
def test_a_wrong_source_is_refused(call, source, error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=r"(?i)source"):
        call(source)


def test_what_belongs_to_another_function_or_loop_is_refused(photos):
    with pytest.raises(TypeError, match="dry_run is a keyword of sync"):
        watch(photos, dry_run=True)
    with pytest.raises(TypeError, match="unexpected keyword 'rescan'"):
        thumbtrio.sync(photos, rescan=5)
    with pytest.raises(TypeError, match=r"shutdown must be a threading\.Event"):
        thumbtrio.sync(photos, shutdown=trio.Event())
    with pytest.raises(TypeError, match=r"shutdown must be a trio\.Event"):
        watch(photos, shutdown=asyncio.Event())
    with pytest.raises(TypeError, match="on_change must be a function"):
        watch(photos, on_change=[])
    with pytest.raises(RuntimeError, match="watch needs Trio"):
        asyncio.run(thumbtrio.watch(photos))


def test_only_variables_that_bear_our_name_are_read(photos, monkeypatch):
    monkeypatch.setenv("MAX_SOURCE_BYTES", "1")
    assert thumbtrio.sync(photos).generated == 2
    monkeypatch.setenv("THUMBTRIO_BROKER", "nonsense")
    with pytest.raises(UsageError, match="THUMBTRIO_BROKER"):
        thumbtrio.sync(photos)


def test_every_flag_has_a_typed_keyword():
    assert SyncKeywords.__optional_keys__ == keywords_of(MirrorSettings).keys()
    assert WatchKeywords.__optional_keys__ == keywords_of(WatchSettings).keys() - {"dry_run"}


PROGRAM = """
from pathlib import Path
from typing import Any

import trio

import thumbtrio

sizes: list[int] = [256, 512]
result = thumbtrio.sync(Path("a"), size=sizes, format=thumbtrio.Format.PNG, out=Path("b"))
count: int = result.generated + result.failed + thumbtrio.status("a", size=(4, 3)).pending
reasons: list[str] = [failure.reason for failure in result.failures]
width: int = thumbtrio.render(Path("a"), [thumbtrio.Specification(8, 8)])[0].width

async def on_change(event: dict[str, Any]) -> None: ...

async def main(task_status: trio.TaskStatus[None]) -> None:
    await thumbtrio.watch("a", on_change=on_change, rescan=5, task_status=task_status)
    await thumbtrio.watch("a", dry_run=True)  # wrong

thumbtrio.sync("a", sizes=256)  # wrong
thumbtrio.sync("a", force="yes")  # wrong
thumbtrio.status("a").generated  # wrong
text: str = result.reused  # wrong
"""


@pytest.mark.slow
def test_strict_mypy_finds_a_programs_mistakes_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    wrong = {str(n) for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r":(\d+): error", printed)) == wrong, printed
