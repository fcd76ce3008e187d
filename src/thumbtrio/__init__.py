"""Keeps thumbnails in step with files.

The layers, from the outside in; each imports only from those below it::

    cli, testing        commands and their wiring; fakes and conformance suites
    client              the library: `connect`, `consume`
    api                 REST and gRPC faces
    brokers.*, storage.*, associations.*, rendering, rpc      adapters
    pipeline            the orchestrator, the worker and reconciliation
    consumer, imaging   the consume session; bytes in, bytes out
    brokers, storage, associations and the top-level modules  protocols and values
"""

from typing import TYPE_CHECKING

from thumbtrio.exports import lazily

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
    from thumbtrio.errors import Code as Code
    from thumbtrio.errors import ServiceError as ServiceError
    from thumbtrio.errors import UsageError as UsageError
    from thumbtrio.events import Delivery as Delivery
    from thumbtrio.events import Event as Event
    from thumbtrio.filters import FilterGroup as FilterGroup
    from thumbtrio.filters import FilterType as FilterType
    from thumbtrio.filters import ResourceFilter as ResourceFilter
    from thumbtrio.imaging import render as render
    from thumbtrio.renderer import Limits as Limits
    from thumbtrio.renderer import RenderError as RenderError
    from thumbtrio.renderer import Thumbnail as Thumbnail
    from thumbtrio.specification import Crop as Crop
    from thumbtrio.specification import Format as Format
    from thumbtrio.specification import Specification as Specification
    from thumbtrio.specification import Transform as Transform

__version__ = "0.1.0"

# Loaded on first use, so that `--help` imports no Pillow and a render process no Trio.
_EXPORTS = {
    "brokers": ("ActionOutcome", "DeadLetter", "DeathReason", "EnsuredQueue"),
    "client.client": ("Client", "PublishError", "consume"),
    "client.dead_letters": ("DeadLetters",),
    "client.remote": ("connect",),
    "client.subscription": ("LiveEvents",),
    "consumer": ("ConsumeSettings", "Outcome"),
    "errors": ("Code", "ServiceError", "UsageError"),
    "events": ("Delivery", "Event"),
    "filters": ("FilterGroup", "FilterType", "ResourceFilter"),
    "imaging": ("render",),
    "renderer": ("Limits", "RenderError", "Thumbnail"),
    "specification": ("Crop", "Format", "Specification", "Transform"),
}
if not TYPE_CHECKING:  # A type checker would take it to allow any name.
    __all__, __getattr__, __dir__ = lazily(globals(), _EXPORTS)
