"""The image's entry point. It runs any `thumbtrio` command, or works out which one is meant."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from thumbtrio import cli
from thumbtrio.cli.omniverse.environment import load_env_file
from thumbtrio.cli.omniverse.probe import PROBE_FLAG, is_ready
from thumbtrio.cli.process import reporting_errors
from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import load
from thumbtrio.omniverse import ORCHESTRATOR, WORKER
from thumbtrio.omniverse.ports import RestPort, WorkerPort

# The reference's chart starts its two programs by path, so the image has links by those names.
_BY_PROGRAM = {"server": "serve", "task-worker": "worker"}
_BY_SERVICE_NAME = {ORCHESTRATOR: "serve", WORKER: "worker"}
_BY_VARIABLE = {
    "THUMBNAIL_SIZES": "serve",
    "THUMBNAIL_SERVICE_GRPC_ENDPOINT": "worker",
    "THUMBTRIO_BROKER": "worker",
}


def role(program: str, environment: Mapping[str, str]) -> str | None:
    """`serve`, `worker`, or None if nothing tells."""
    named = _BY_PROGRAM.get(program) or _BY_SERVICE_NAME.get(environment.get("SERVICE_NAME", ""))
    implied = {role for name, role in _BY_VARIABLE.items() if environment.get(name, "").strip()}
    return named or (implied.pop() if len(implied) == 1 else None)


def main() -> None:
    program, args = Path(sys.argv[0]).name, sys.argv[1:]
    with reporting_errors():
        load_env_file()
        os.environ.setdefault("HEALTH_PORT", str(WorkerPort().port))  # For `watch` too.
        if args == [PROBE_FLAG] and program not in _BY_PROGRAM:
            sys.exit(0 if _whatever_runs_is_ready(role(program, os.environ)) else "not ready")
        args = _with_command(role(program, os.environ), args)
    cli.main(args, "thumbtrio")


def _with_command(role: str | None, args: Sequence[str]) -> list[str]:
    if args and (args[0] in ("-h", "--help", "--version") or not args[0].startswith("-")):
        return list(args)
    if role is None:
        raise UsageError(
            "cannot tell which role to take. Give `serve` or `worker` as the command, "
            f"or set SERVICE_NAME to {ORCHESTRATOR} or {WORKER}"
        )
    return [role, *args]


def _whatever_runs_is_ready(likely_role: str | None) -> bool:
    """A health check is not told the container's command, so the first port to answer decides."""
    ports: list[RestPort | WorkerPort] = [load(WorkerPort, {}, os.environ)]
    ports.insert(0 if likely_role == "serve" else 1, load(RestPort, {}, os.environ))
    return next((ready for ready in map(is_ready, ports) if ready is not None), False)
