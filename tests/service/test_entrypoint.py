"""The image's first process, run outside an image."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.service.running import Command, free_ports

ENTRYPOINT = (Path(__file__).parents[2] / "deploy/entrypoint.py",)


@pytest.mark.slow
@pytest.mark.parametrize(("command", "status"), [("worker", 0), ("backfill", 128 + signal.SIGTERM)])
def test_sigterm_is_heard_before_the_command_has_begun(tmp_path, command, status):
    os.mkfifo(secret := tmp_path / "secret")  # Reading the settings waits here.
    environment = {"CLIENT_SECRET_FILE": str(secret)}
    with Command(command, environment=environment, program=ENTRYPOINT) as run, secret.open("w"):
        time.sleep(1)  # Python acts on a signal that lands just before a read only after that read.
        assert run.stop() == status


@pytest.mark.slow
@pytest.mark.parametrize(("role", "other_port"), [("serve", "HEALTH_PORT"), ("worker", "PORT")])
def test_the_health_check_finds_whichever_role_runs(deployment, role, other_port):
    environment = deployment.environment | {other_port: str(*free_ports(1))}

    def check():
        with Command("--probe-ready", environment=environment, program=ENTRYPOINT) as probe:
            return probe.wait()

    assert check() == 1
    getattr(deployment, role)().wait_status("/readyz")
    assert check() == 0
