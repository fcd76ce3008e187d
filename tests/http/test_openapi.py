"""The server keeps to its own OpenAPI document."""

import subprocess
import sys

import pytest

from tests.http.origin import TOKEN

# Generated names are rarely those of files, so half the requests get real ones.
CONFIG = """
[dictionaries]
variants = { values = ["256x256"] }
names = { values = ["a.jpg", "bad.jpg", "notes.txt"] }
[parameters]
"path.variant" = { dictionary = "variants", probability = 0.5 }
"path.path" = { dictionary = "names", probability = 0.5 }
"path.source" = { dictionary = "names", probability = 0.5 }
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "304", "404", "422"]
"""


@pytest.mark.slow
def test_schemathesis_finds_nothing(library, serve, tmp_path):
    for name in "a.jpg", "trips/b.jpg", "notes.txt":
        library.add(name)
    library.add("bad.jpg", b"")
    origin = serve().wait_for(current=2, failed=1, skipped=1)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    options = ["--checks=all", "--seed=1", "--max-examples=30", "--phases=coverage,fuzzing"]
    options += ["--exclude-operation-id=events", f"--header=Authorization: Bearer {TOKEN}"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{origin.url}/openapi.json"]
    run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Tested: 6" in run.stdout
