"""Serves any Broker as the Notification API, publisher and consumer, over gRPC and REST.

`service` is the one implementation, with its `rules` and `permissions`. `grpc` and `rest` only
translate.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs

from thumbtrio.api.guard import RequestRules
from thumbtrio.api.http import open_http_server
from thumbtrio.api.listening import ListenAddress
from thumbtrio.api.notification.grpc import LISTINGS, GrpcHandlers
from thumbtrio.api.notification.rest import RestHandlers
from thumbtrio.api.notification.service import Service
from thumbtrio.api.notification.settings import ServerSettings as ServerSettings
from thumbtrio.brokers import Broker
from thumbtrio.rpc.server import open_server
from thumbtrio.runtime.bridge import Bridge

FREE_PORTS = ServerSettings(grpc=ListenAddress("127.0.0.1", 0), http=ListenAddress("127.0.0.1", 0))


@attrs.frozen
class ServedBroker:
    grpc: str  # host:port
    http: str  # a URL


@asynccontextmanager
async def serve_broker(
    broker: Broker, bridge: Bridge, settings: ServerSettings = FREE_PORTS
) -> AsyncIterator[ServedBroker]:
    """When the block ends so do the streams, and running requests get a few seconds to finish."""
    service = Service(broker, settings)
    routes, app = GrpcHandlers(service).routes(), RestHandlers(service).app()
    rules = RequestRules(
        local_only=not settings.tokens.verifies, allowed_origins=settings.allowed_origins
    )
    async with (
        open_http_server(app, *settings.http, rules, tls=settings.tls.context()) as http,
        open_server(
            bridge, routes, *settings.grpc, tls=settings.tls.context(), listings=LISTINGS
        ) as grpc,
    ):
        yield ServedBroker(str(ListenAddress(settings.grpc.host, grpc.port)), http.url)
