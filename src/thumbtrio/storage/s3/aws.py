"""What botocore does for us: credentials, profiles, regions and endpoints. Its calls block."""

import functools
import ssl
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import attrs
import botocore.session
import trio
from botocore import exceptions
from botocore.config import Config
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.redaction import without_credentials

T = TypeVar("T")

_BAD_URL = (
    "check AWS_ENDPOINT_URL, endpoint_url and the proxy: expected http://HOST:PORT or "
    "https://HOST:PORT, with no password in an endpoint, and a proxy's percent-encoded"
)
_CODE_BY_NAME = {
    "AuthorizationHeaderMalformed": Code.UNAUTHENTICATED,
    "ExpiredToken": Code.UNAUTHENTICATED,
    "InvalidAccessKeyId": Code.UNAUTHENTICATED,
    "InvalidClientTokenId": Code.UNAUTHENTICATED,
    "InvalidToken": Code.UNAUTHENTICATED,
    "RequestTimeTooSkewed": Code.UNAUTHENTICATED,
    "SignatureDoesNotMatch": Code.UNAUTHENTICATED,
    "TokenRefreshRequired": Code.UNAUTHENTICATED,
    "AWS.SimpleQueueService.NonExistentQueue": Code.NOT_FOUND,
    "QueueDoesNotExist": Code.NOT_FOUND,
    "InvalidObjectState": Code.FAILED_PRECONDITION,
    "NoSuchBucket": Code.FAILED_PRECONDITION,
    "NoSuchKey": Code.NOT_FOUND,
    "PreconditionFailed": Code.NOT_FOUND,
    "AccessDenied": Code.PERMISSION_DENIED,
    "InvalidBucketName": Code.INVALID_ARGUMENT,
    "KeyTooLongError": Code.INVALID_ARGUMENT,
    "XMinioInvalidObjectName": Code.INVALID_ARGUMENT,
}


def refusal(subject: str, name: str, explanation: str) -> ServiceError:
    """An error that we do not know, such as a full quota or a proxy's 404, is retryable."""
    code = _CODE_BY_NAME.get(name, Code.UNAVAILABLE)
    # Explanations of rejected credentials may quote them.
    if code is Code.UNAUTHENTICATED:
        explanation = "check the AWS credentials, the region and the clock"
    return ServiceError(code, f"{subject}: {name}" + (f" ({explanation})" if explanation else ""))


async def in_thread(subject: str, call: Callable[[], T]) -> T:
    """Call botocore. If cancelled, the call runs on unobserved until its own timeout."""
    try:
        return await trio.to_thread.run_sync(call, abandon_on_cancel=True)
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        explanation = without_credentials(details.get("Message", ""))
        raise refusal(subject, details.get("Code", ""), explanation) from None
    except (exceptions.BotoCoreError, RuntimeError, ValueError) as error:
        code, reason = _explain(error)
        raise ServiceError(code, f"{subject}: {without_credentials(reason)}") from None


def _explain(error: Any) -> tuple[Code, str]:
    if isinstance(error, exceptions.ProxyConnectionError):  # Its text may mask too little.
        return Code.UNAVAILABLE, "cannot connect to the proxy"
    cause = error.kwargs.get("error") if type(error) is exceptions.HTTPClientError else error
    if isinstance(cause, ValueError) and not isinstance(cause, exceptions.BotoCoreError):
        return Code.INVALID_ARGUMENT, _BAD_URL  # A URL parser may quote part of a password.
    if isinstance(error, (exceptions.ConnectionError, exceptions.HTTPClientError)):
        return Code.UNAVAILABLE, str(error)
    if isinstance(error, (exceptions.ParamValidationError, ValueError)):
        return Code.INVALID_ARGUMENT, str(error)
    return Code.UNAUTHENTICATED, str(error)


def create_client(session: Any, service: str, region: str | None = None) -> Any:
    region = region or session.get_config_variable("region") or "us-east-1"
    retries = {"mode": "standard", "total_max_attempts": 2}
    config = Config(connect_timeout=10, read_timeout=30, retries=retries)
    client = session.create_client(service, region_name=region, config=config)
    if "@" in client.meta.endpoint_url:  # It would be sent as part of the Host header.
        client.close()
        raise ValueError(_BAD_URL)
    return client


def new_session() -> Any:
    # The AWS CLI and most SDKs read AWS_REGION; botocore alone does not.
    region = ("region", ["AWS_REGION", "AWS_DEFAULT_REGION"], None, None)
    return botocore.session.Session({"region": region})


@attrs.frozen
class Route:
    """How to reach one bucket."""

    url: str
    host: str
    region: str
    proxy: str | None = attrs.field(repr=False)
    tls: ssl.SSLContext | bool
    credentials: Any = attrs.field(repr=False)


def find_route(bucket: str) -> Route:
    """Have botocore make one call to the bucket, and note where that ends up."""
    session = new_session()
    client = create_client(session, "s3")
    urls: list[str] = []
    client.meta.events.register("before-send", lambda request, **_: urls.append(request.url))
    try:
        reply = client.head_bucket(Bucket=bucket)
    except exceptions.ClientError as error:
        reply = error.response  # A refusal names the region too.
        status = reply["ResponseMetadata"]["HTTPStatusCode"]
        if not urls or status >= 500:
            raise
        if status == 404:  # Some stores would create it at the first write.
            raise refusal(f"s3://{bucket}", "NoSuchBucket", "") from None
    finally:
        client.close()
    headers = reply["ResponseMetadata"]["HTTPHeaders"]
    url = urls[-1].rstrip("/")
    scheme, host, *_ = urlsplit(url)
    return Route(
        url,
        host.removesuffix(":443" if scheme == "https" else ":80"),
        headers.get("x-amz-bucket-region") or client.meta.region_name,
        get_environ_proxies(url).get(scheme),
        scheme == "http" or _tls_context(session.get_config_variable("ca_bundle")),
        session.get_credentials(),
    )


@functools.cache
def _tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=get_cert_path(ca_bundle or True))
