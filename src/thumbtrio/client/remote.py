"""`connect`: a client of the Notification API, with its bridge, channels and credentials."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import attrs

from thumbtrio.auth.credentials import ANONYMOUS, Credentials, FixedToken
from thumbtrio.auth.identity import IdentitySettings, open_credentials
from thumbtrio.brokers.notification import (
    NotificationBroker,
    NotificationSettings,
    open_notification_broker,
)
from thumbtrio.brokers.notification.live_stream import open_live_stream
from thumbtrio.brokers.notification.recognition import is_thumbtrio
from thumbtrio.client.client import Client
from thumbtrio.client.live_stream import Groups, LiveStream
from thumbtrio.client.quirks import BrokerQuirks
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.settings import load, setting
from thumbtrio.rpc import endpoints
from thumbtrio.rpc.channel import open_channels
from thumbtrio.runtime.bridge import open_bridge

Token = str | Callable[[], Awaitable[str]]

_THUMBTRIO_QUIRKS = BrokerQuirks(quiet=1)
# That service takes over 2 s to say that a queue is missing.
_NVIDIA_QUIRKS = BrokerQuirks(quiet=4, costly_looks=True)


@attrs.frozen(kw_only=True)
class _OptionalIdentity(IdentitySettings):
    @property
    def chosen(self) -> bool:
        return self.client_credentials or self.token_file or self.anonymous

    def __attrs_post_init__(self) -> None:
        if self.chosen:
            super().__attrs_post_init__()


@attrs.frozen(kw_only=True)
class ConnectSettings:
    notifications: NotificationSettings
    token: str | None = setting(
        str,
        "A bearer token for the Notification API. It wins over the service identity.",
        variable="THUMBTRIO_TOKEN",
        secret=True,
    )
    identity: _OptionalIdentity
    channels: endpoints.ChannelSettings


@attrs.define
class _FetchedToken:
    """A token from the caller's function, which is asked again when a server rejects it."""

    _fetch: Callable[[], Awaitable[str]]
    _value: str | None = attrs.field(default=None, repr=False)

    async def wait_ready(self) -> None:
        await self.token()

    async def token(self) -> str | None:
        if self._value is None:
            await self.refresh()
        return self._value

    def near_expiry(self) -> bool:
        return False

    async def refresh(self) -> None:
        try:
            self._value = (await self._fetch()).strip()
        except Exception as error:  # Its text may hold a secret.
            reason = f"the token function raised {type(error).__name__}"
            raise ServiceError(Code.UNAUTHENTICATED, reason) from error


class _RemoteClient(Client):
    broker: NotificationBroker

    async def _quirks(self) -> BrokerQuirks:
        return _THUMBTRIO_QUIRKS if await is_thumbtrio(self.broker.consumer) else _NVIDIA_QUIRKS

    def _open_live_stream(
        self, token: str | None, groups: Groups
    ) -> AbstractAsyncContextManager[LiveStream]:
        return open_live_stream(self.broker.consumer, token, groups)


def connect(
    endpoint: str | None = None, *, publisher: str | None = None, token: Token | None = None
) -> AbstractAsyncContextManager[Client]:
    """A client of `thumbtrio broker` or of NVIDIA's service. It connects at its first call.

    An endpoint is `host:port`, or `https://host:port` for TLS; `publisher` is for a service that
    publishes at another. `token` is a bearer token, or an async function that returns a fresh one.

    With no endpoint, both come from the environment, and so does the identity. That identity is
    never sent to an endpoint that is given here.
    """
    named = endpoint is not None or publisher is not None
    settings = load(ConnectSettings, {}, {} if named else os.environ)
    settings = attrs.evolve(settings, channels=load(endpoints.ChannelSettings, {}, os.environ))
    return open_remote(_with_endpoints(settings, endpoint, publisher), token)


def _with_endpoints(
    settings: ConnectSettings, endpoint: str | None, publisher: str | None
) -> ConnectSettings:
    """`endpoint` replaces both of the settings' endpoints. Raises UsageError if none is left."""
    where = settings.notifications
    try:
        if endpoint is not None:
            both = endpoints.endpoint(endpoint)
            where = NotificationSettings(consumer_endpoint=both, publisher_endpoint=both)
        if publisher is not None:
            where = attrs.evolve(where, publisher_endpoint=endpoints.endpoint(publisher))
    except ValueError as error:
        raise UsageError(str(error)) from None
    if where == NotificationSettings():
        raise UsageError("give an endpoint, or set NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT")
    return attrs.evolve(settings, notifications=where)


@asynccontextmanager
async def open_remote(
    settings: ConnectSettings, token: Token | None = None
) -> AsyncIterator[Client]:
    async with (
        open_bridge() as bridge,
        _open_credentials(settings, settings.token if token is None else token) as credentials,
        open_channels(bridge, settings.channels, credentials) as channels,
        open_notification_broker(channels, settings.notifications) as broker,
    ):
        await credentials.wait_ready()
        yield _RemoteClient(broker, credentials)


def _open_credentials(
    settings: ConnectSettings, token: Token | None
) -> AbstractAsyncContextManager[Credentials]:
    if isinstance(token, str):
        return nullcontext(FixedToken(token.strip()))
    if token:
        return nullcontext(_FetchedToken(token))
    if settings.identity.chosen:
        return open_credentials(settings.identity, settings.channels.tls_context())
    return nullcontext(ANONYMOUS)
