"""The commands of docs/thumbnail-api.md."""

import os
import subprocess

import pytest

from tests.manual.pages import examples
from tests.service.running import ROOT
from tests.support import eventually, picture


@pytest.mark.slow
def test_the_curl_examples_work(deployment, peers):
    script, example_host = "\n".join(examples("docs/thumbnail-api.md", "sh")), "localhost:3000"
    assert example_host in script
    peers.storage.announce = lambda *_: None
    peers.storage.put(ROOT + "cat.jpg", picture())
    deployment.both()
    script = script.replace(example_host, f"127.0.0.1:{deployment.environment['PORT']}")
    subprocess.run(
        ["sh", "-ec", script.replace("curl ", "curl --fail-with-body ")],
        env={"PATH": os.environ["PATH"], "TOKEN": peers.oidc.issue("caller")},
        check=True,
    )
    [entry] = eventually(lambda: deployment.entries(ROOT + "cat.jpg"))
    assert entry.startswith("thumbnail_96x64_JPEG")
    assert len(deployment.entries(ROOT + "trip/")) == 1
