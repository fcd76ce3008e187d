import importlib.metadata
import re
import sys
from pathlib import Path

import attrs

from thumbtrio import Limits
from thumbtrio.rendering import imaging, version
from thumbtrio.rendering.version import LIBRARIES, renderer_version


def test_every_limit_and_our_own_version_count(monkeypatch):
    versions = {renderer_version(Limits(**{name: 7})) for name in attrs.fields_dict(Limits)}
    versions.add(renderer_version(Limits()))
    monkeypatch.setattr(version, "__version__", "99")
    assert len(versions | {renderer_version(Limits())}) == 6


def test_an_image_library_counts_and_no_other_does(tmp_path, monkeypatch):
    def with_installed(name):
        (tmp_path / name / f"{name}.dist-info").mkdir(parents=True)
        monkeypatch.syspath_prepend(tmp_path / name)
        return renderer_version(Limits())

    before = renderer_version(Limits())
    assert with_installed("click-99.0") == before
    assert len({before, with_installed("pillow-99.0"), with_installed("pillow-99.1")}) == 3


def test_every_library_that_imaging_imports_is_listed():
    code = "".join(path.read_text() for path in Path(imaging.__file__).parent.rglob("*.py"))
    modules = set(re.findall(r"^ *(?:from (?=\S+ import)|import )(\w+)", code, re.MULTILINE))
    modules -= {*sys.stdlib_module_names, "thumbtrio", "attrs"}
    providers = importlib.metadata.packages_distributions()
    names = {re.sub("[-.]", "_", name.lower()) for m in modules for name in providers.get(m, ())}
    assert "pillow" in names
    assert names <= LIBRARIES
