"""`--probe-ready`: a health check for images without curl. It imports none of the service."""

import http.client
import sys

import click

from thumbtrio.cli.options import with_settings
from thumbtrio.omniverse.ports import RestPort, WorkerPort

PROBE_FLAG = "--probe-ready"
_TIMEOUT = 3


def is_ready(where: RestPort | WorkerPort) -> bool | None:
    """None if nothing answers there."""
    connection = http.client.HTTPConnection("127.0.0.1", where.port, timeout=_TIMEOUT)
    try:
        connection.request("GET", where.ready_path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def probe_command(ports: type[RestPort | WorkerPort]) -> click.Command:
    """Stands in for a role's command. Of that command's arguments, it heeds only the port."""

    @click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
    @with_settings(ports)
    def probe(where: RestPort | WorkerPort) -> None:
        if not is_ready(where):
            sys.exit(f"not ready on port {where.port}")

    return probe
