"""Any S3-compatible store as Storage, and its notifications as storage events."""

from importlib.util import find_spec

from thumbtrio.core.errors import UsageError

if not (find_spec("botocore") and find_spec("aiohttp")):
    raise UsageError("s3:// needs thumbtrio's s3 extra: run `pip install '.[s3]'` in its source")

from thumbtrio.storage.s3.storage import S3Storage, open_s3

__all__ = ["S3Storage", "open_s3"]
