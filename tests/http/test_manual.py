import json

import pytest
from PIL import Image

from tests.fleet.servers import free_ports
from tests.manual.pages import examples
from tests.manual.test_pages import shell


@pytest.mark.slow
def test_the_example_runs(library):
    library.add("trips/a.jpg")
    [script], [port] = examples("docs/http.md", "sh"), free_ports(1)
    script = script.replace("PHOTOS", "photos").replace("8080", str(port))
    printed = shell(f"trap 'kill $! 2>&- || true' EXIT\n{script}", library.base)
    assert json.loads(printed)["state"] == "current"
    for format in "JPEG", "AVIF":
        with Image.open(library.base / f"a.{format.lower()}") as image:
            assert (image.format, image.width) == (format, 400)
