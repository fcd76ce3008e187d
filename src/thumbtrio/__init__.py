"""Keeps thumbnails in step with files.

The layers, from the outside in; each imports only from those below it::

    cli, testing            commands, which parse, call and print; fakes and conformance suites
    mirror, omniverse       the two products: folders and buckets; `serve`, `worker` and `backfill`
    client, telemetry       `connect` and `consume`; probes, metrics and traces
    api                     the REST and gRPC servers
    pipeline                the orchestrator, the worker and scans
    consumer, rendering     the consume session; from a source to its thumbnails
    records                 a protocol, with its adapters as submodules
    brokers, storage        two more protocols
    rpc                     gRPC clients and servers
    auth, runtime, core     tokens; Trio plumbing; values and rules
"""

from typing import TYPE_CHECKING

from thumbtrio.core.exports import lazily

if TYPE_CHECKING:
    from thumbtrio.brokers import ActionOutcome as ActionOutcome
    from thumbtrio.brokers import DeadLetter as DeadLetter
    from thumbtrio.brokers import DeathReason as DeathReason
    from thumbtrio.brokers import EnsuredQueue as EnsuredQueue
    from thumbtrio.client.client import Client as Client
    from thumbtrio.client.client import PublishError as PublishError
    from thumbtrio.client.client import consume as consume
    from thumbtrio.client.dead_letters import DeadLetters as DeadLetters
    from thumbtrio.client.remote import connect as connect
    from thumbtrio.client.subscription import LiveEvents as LiveEvents
    from thumbtrio.consumer import ConsumeSettings as ConsumeSettings
    from thumbtrio.consumer import Outcome as Outcome
    from thumbtrio.core.errors import Code as Code
    from thumbtrio.core.errors import ServiceError as ServiceError
    from thumbtrio.core.errors import UsageError as UsageError
    from thumbtrio.core.events import Delivery as Delivery
    from thumbtrio.core.events import Event as Event
    from thumbtrio.core.filters import FilterGroup as FilterGroup
    from thumbtrio.core.filters import FilterType as FilterType
    from thumbtrio.core.filters import ResourceFilter as ResourceFilter
    from thumbtrio.core.specification import Crop as Crop
    from thumbtrio.core.specification import Format as Format
    from thumbtrio.core.specification import Specification as Specification
    from thumbtrio.core.specification import Transform as Transform
    from thumbtrio.mirror.library import status as status
    from thumbtrio.mirror.library import sync as sync
    from thumbtrio.mirror.library import watch as watch
    from thumbtrio.mirror.results import FailedSource as FailedSource
    from thumbtrio.mirror.results import Status as Status
    from thumbtrio.mirror.results import SyncResult as SyncResult
    from thumbtrio.rendering.imaging import render as render
    from thumbtrio.rendering.protocol import Limits as Limits
    from thumbtrio.rendering.protocol import RenderError as RenderError
    from thumbtrio.rendering.protocol import Thumbnail as Thumbnail

__version__ = "0.1.0"

# Loaded on first use, so that `--help` imports no Pillow and a render process no Trio.
_EXPORTS = {
    "brokers": ("ActionOutcome", "DeadLetter", "DeathReason", "EnsuredQueue"),
    "client.client": ("Client", "PublishError", "consume"),
    "client.dead_letters": ("DeadLetters",),
    "client.remote": ("connect",),
    "client.subscription": ("LiveEvents",),
    "consumer": ("ConsumeSettings", "Outcome"),
    "core.errors": ("Code", "ServiceError", "UsageError"),
    "core.events": ("Delivery", "Event"),
    "core.filters": ("FilterGroup", "FilterType", "ResourceFilter"),
    "mirror.library": ("status", "sync", "watch"),
    "mirror.results": ("FailedSource", "Status", "SyncResult"),
    "rendering.imaging": ("render",),
    "rendering.protocol": ("Limits", "RenderError", "Thumbnail"),
    "core.specification": ("Crop", "Format", "Specification", "Transform"),
}
if not TYPE_CHECKING:  # A type checker would take it to allow any name.
    __all__, __getattr__, __dir__ = lazily(globals(), _EXPORTS)
