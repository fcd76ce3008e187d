"""Where each role answers probes. Apart from the other settings, so that a probe starts quickly."""

from typing import ClassVar

import attrs

from thumbtrio.core.settings import integer, setting


@attrs.frozen(kw_only=True)
class RestPort:
    ready_path: ClassVar = "/health"
    port: int = setting(
        integer(1, 65535), "The port of REST, probes and metrics.", default="3000", variable="PORT"
    )


@attrs.frozen(kw_only=True)
class WorkerPort:
    ready_path: ClassVar = "/readyz"
    port: int = setting(
        integer(1, 65535), "The port of probes and metrics.", default="8080", variable="HEALTH_PORT"
    )
