"""How settings name a RabbitMQ server and a namespace. Unlike the adapter, quick to import."""

import re
from contextlib import suppress

DEFAULT_NAMESPACE = "default"


def amqp_url(text: str) -> str:
    """The text holds a password, so no error repeats it."""
    from yarl import URL

    with suppress(ValueError):
        url = URL(text)
        # An unescaped / ? or # in the password would pass its start off as the host or the port.
        whole = "@" not in url.raw_path + url.raw_fragment + url.raw_query_string
        if url.scheme in ("amqp", "amqps") and url.host and whole:
            return text
    raise ValueError(
        "expected amqp://USER:PASSWORD@HOST:PORT/VHOST or amqps://..., "
        "with any / ? # or @ inside a part percent-encoded"
    )


def namespace_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", text):
        raise ValueError(f"expected up to 32 letters, digits, - and _, not {text!r}")
    return text
