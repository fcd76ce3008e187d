"""The REST API keeps to its own OpenAPI document."""

import subprocess
import sys

import pytest

from tests.service.running import ROOT

OPERATIONS = {"createThumbnails", "getThumbnails", "associateThumbnail", "disassociateThumbnail"}


@pytest.mark.slow
def test_schemathesis_finds_nothing(deployment, peers, tmp_path, monkeypatch):
    # Generated addresses are rarely URLs: take each for a file that exists, to get past storage.
    peers.storage.put(ROOT + "a.usd", b"")
    monkeypatch.setattr(peers.storage, "_allowed", lambda *_: ROOT + "a.usd")
    serve = deployment.serve(DISABLE_EVENT_CONSUMPTION="true").wait_status("/health")
    url = serve.http.base_url.join("/api-docs/openapi.json")

    document = serve.http.get(url).json()
    named = {each["operationId"] for path in document["paths"].values() for each in path.values()}
    assert named == OPERATIONS | {"healthCheck", "liveHealthCheck"}
    create = document["components"]["schemas"]["CreateRequest"]
    assert create["properties"]["specifications"]["maxItems"] == 1000

    options = ["--checks=all", "--seed=1", "--max-examples=10", "--phases=coverage,fuzzing"]
    token = f"--header=Authorization: Bearer {peers.oidc.issue()}"
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(url), token, *options]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Tested: 6" in run.stdout
