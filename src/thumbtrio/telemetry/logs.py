"""One JSON object for each log record, on stdout."""

import logging
import re
import sys
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from pythonjsonlogger.json import JsonFormatter

from thumbtrio.core.redaction import without_queries, without_user_info

_OFF = logging.CRITICAL + 1
_LEVELS = {"trace": logging.DEBUG, "debug": logging.DEBUG, "info": logging.INFO}
_LEVELS |= {"warn": logging.WARNING, "warning": logging.WARNING, "error": logging.ERROR}
_LEVELS |= {"off": _OFF}
_is_reference_crate = re.compile(r"(thumbnail\w*|task_worker|server)$").match
_tag = re.compile(r"\[([A-Z_]+)\]").match


def log_levels(text: str) -> Mapping[str, int]:
    """Levels by logger, from `debug` or `warn,thumbtrio.consumer=debug`. Never fails.

    The reference's own components stand for all of ours. Other libraries cannot be turned up,
    since their debug lines hold tokens and signed URLs.
    """
    general, specific = {"thumbtrio": logging.INFO}, dict[str, int]()
    for directive in text.lower().replace(" ", "").split(","):
        component, _, name = directive.replace("::", ".").rpartition("=")
        if (level := _LEVELS.get(name)) is None:
            continue
        package = component.partition(".")[0]
        if not component:
            general["thumbtrio"] = level
        elif package == "thumbtrio":
            specific[component] = level
        elif _is_reference_crate(package):
            specific["thumbtrio"] = min(level, specific.get("thumbtrio", _OFF))
    return general | specific


class _Formatter(JsonFormatter):
    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]
    ) -> None:
        super().add_fields(log_data, record, message_dict)
        for name, value in log_data.items():
            if isinstance(value, str):  # A caller's address may be signed.
                log_data[name] = without_queries(without_user_info(value))
        if tagged := _tag(str(record.msg)):  # Before the arguments, which could forge one.
            log_data["tag"] = tagged[1]
        if (span := trace.get_current_span().get_span_context()).is_valid:
            log_data["trace_id"] = trace.format_trace_id(span.trace_id)
            log_data["span_id"] = trace.format_span_id(span.span_id)


def log_as_json(levels: Mapping[str, int], service: str) -> None:
    formatter = _Formatter(
        ["levelname", "name", "message"],
        rename_fields={"levelname": "level", "name": "target"},
        static_fields={"service": service},
        timestamp=True,
    )
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(formatter)
    others = max(logging.WARNING, levels["thumbtrio"])
    logging.basicConfig(handlers=[handler], level=others, force=True)
    logging.captureWarnings(True)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
