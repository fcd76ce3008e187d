"""Log lines for a terminal. Whatever a file is called, its name stays text."""

import logging
import sys

from thumbtrio.core.redaction import without_user_info


def printable(text: str) -> str:
    """Spell out control characters and stray bytes, which could forge a line or move a cursor."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _spelled_out(char) for char in text)


def _spelled_out(char: str) -> str:
    is_stray_byte = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) - 0xDC00:02x}" if is_stray_byte else ascii(char)[1:-1]


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(without_user_info(super().formatMessage(record)))

    def formatException(self, ei: "logging._SysExcInfoType") -> str:
        lines = without_user_info(super().formatException(ei)).split("\n")
        return "\n".join(f"    | {printable(line)}" for line in lines)


def log_to_terminal(level: int) -> None:
    """Our own records from `level` up, and other libraries' warnings, on stderr."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("thumbtrio").setLevel(level)
    # We report each failure. aiormq would log it again, with a traceback.
    logging.getLogger("aiormq").setLevel(logging.CRITICAL)
