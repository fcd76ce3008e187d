"""Reads `.env`, as the reference does. Variables that are set already win."""

import io
from pathlib import Path
from typing import Any

import dotenv
from dotenv.parser import parse_stream

from thumbtrio.core.errors import UsageError


def load_env_file() -> None:
    """Raises UsageError where the library would skip a line, and so leave a default in force."""
    if not (path := Path(".env")).is_file():
        return
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read .env: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(".env is not UTF-8 text; save it as UTF-8") from None
    bad = [
        f".env, line {_line_number(line.original)}: expected NAME=value"
        for line in parse_stream(io.StringIO(text))
        if line.error or "\0" in line.original.string or (line.key and line.value is None)
    ]
    if bad:
        raise UsageError(*bad[:10])
    try:
        dotenv.load_dotenv(stream=io.StringIO(text))
    except UnicodeError:
        raise UsageError(".env has text that this locale cannot hold; set PYTHONUTF8=1") from None


def _line_number(original: Any) -> int:
    """The parser counts from the blank lines before a statement."""
    text: str = original.string
    return int(original.line) + text[: len(text) - len(text.lstrip())].count("\n")
