"""Keeps thumbnails in step with files.

The layers, from the outside in; each imports only from those below it::

    cli, testing        commands and their wiring; fakes and conformance suites
    api                 REST and gRPC faces
    brokers.*, storage.*, associations.*, rendering, rpc      adapters
    pipeline            the orchestrator, the worker and reconciliation
    consumer, imaging   the consume session; bytes in, bytes out
    brokers, storage, associations and the top-level modules  protocols and values
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thumbtrio.consumer import ConsumeSettings as ConsumeSettings
    from thumbtrio.consumer import Outcome as Outcome
    from thumbtrio.consumer import consume as consume
    from thumbtrio.errors import Code as Code
    from thumbtrio.errors import ServiceError as ServiceError
    from thumbtrio.events import Delivery as Delivery
    from thumbtrio.events import Event as Event
    from thumbtrio.filters import FilterGroup as FilterGroup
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
    "consumer": ("ConsumeSettings", "Outcome", "consume"),
    "errors": ("Code", "ServiceError"),
    "events": ("Delivery", "Event"),
    "filters": ("FilterGroup",),
    "imaging": ("render",),
    "renderer": ("Limits", "RenderError", "Thumbnail"),
    "specification": ("Crop", "Format", "Specification", "Transform"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'thumbtrio' has no attribute {name!r}")
    return getattr(import_module(f"thumbtrio.{_HOMES[name]}"), name)
