"""Keeps the credentials in a URL out of messages and logs."""

import re

_USER_INFO = re.compile(
    r"""(?<=://)(?:
        [^\s/:\[]{0,256}:(?!\d*(?:[\s/]|$))\S{0,1024}  # A password, even one with a slash.
      | (?:(?<=http://)|(?<=https://)|(?<=amqp://)|(?<=amqps://))[^\s/]{1,1024}  # A lone token.
    )@""",
    re.VERBOSE | re.IGNORECASE,
)
_UP_TO_LAST_AT = re.compile(r"(?<=://).*@", re.DOTALL)
_QUERY = re.compile(r"\?[^\s'\"]+")


def without_user_info(text: str) -> str:
    """For any text. An @ in a path stays, as in `s3://bucket/icon@2x.png`."""
    return _USER_INFO.sub("***@", text) if "@" in text else text


def without_queries(text: str) -> str:
    """A query may be a signature."""
    return _QUERY.sub("?...", text)


def without_credentials(text: str) -> str:
    """For text that names a server and no file. It hides a password however that is spelled."""
    return without_queries(_UP_TO_LAST_AT.sub("***@", text))
