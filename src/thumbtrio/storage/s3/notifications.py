"""Bucket notifications, in S3's event JSON, become storage events."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote_plus

import orjson

from thumbtrio.core.events import Event, storage_created, storage_deleted, text_field
from thumbtrio.storage.s3 import keys

log = logging.getLogger(__name__)

Handler = Callable[[Sequence[bytes]], Awaitable[None]]
Feed = Callable[[Handler], Awaitable[None]]
"""Passes messages to the handler until an error, and acknowledges those it has returned from."""

_CREATED = ("ObjectCreated:", "ObjectRestore:Completed")
_DELETED = ("ObjectRemoved:", "LifecycleExpiration:", "ObjectLifecycle:Expiration:")


def storage_events(body: bytes) -> list[Event]:
    """What a message reports. One that is no bucket notification is logged and reports nothing."""
    try:
        return list(_events(orjson.loads(body)))
    except (AttributeError, LookupError, TypeError, ValueError):
        log.warning("[NOTIFICATION] dropped a message that is not S3 event JSON")
        return []


def _events(message: Any) -> Iterator[Event]:
    if message.get("Type") == "Notification":  # The envelope of SNS.
        message = orjson.loads(message["Message"])
    if message.get("Event") == "s3:TestEvent":
        return
    for record in message["Records"]:
        name = record["eventName"].removeprefix("s3:")
        if not name.startswith(_CREATED + _DELETED):
            continue
        stored = record["s3"]["object"]
        key = unquote_plus(stored["key"])
        address = keys.address_of(record["s3"]["bucket"]["name"], key)
        if key.endswith("/"):
            continue
        if not keys.has_address(key):
            log.warning("[NOTIFICATION] %s: %s", address, keys.NO_ADDRESS)
        elif name.startswith(_CREATED):
            # The worker asks storage for the version, but an event must name one.
            yield storage_created(address, text_field(stored, "eTag").strip('"') or "unknown")
        else:
            yield storage_deleted(address)
