"""Checks that the base install needs no compiler, on each platform and Python that we claim."""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parent.parent
PLATFORMS = "x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin"
OLDEST_MACOS = "14.0"  # PyAV has no wheel for an older one.


def allowed_pythons() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = SpecifierSet(project["requires-python"])
    minors = [n for n in range(100) if f"3.{n}.0" in allowed or f"3.{n}.99" in allowed]
    if not minors or 99 in minors:
        sys.exit(f"requires-python is {allowed}: it must end at the newest Python that has wheels")
    return [f"3.{minor}" for minor in minors]


def resolves(python: str, platform: str) -> bool:
    # Without the constraints, uv would settle for any old release that happens to have a wheel.
    command = "uv pip compile --quiet pyproject.toml --constraint constraints.txt"
    target = f"--only-binary :all: --python-version {python} --python-platform {platform}"
    result = subprocess.run(
        f"{command} {target}".split(),
        cwd=ROOT,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS},
        capture_output=True,
        text=True,
    )
    verdict = f"FAILED\n{result.stderr}" if result.returncode else "wheels alone"
    sys.stdout.write(f"Python {python} on {platform}: {verdict}\n")
    return result.returncode == 0


if __name__ == "__main__":
    targets = product(allowed_pythons(), PLATFORMS)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda target: resolves(*target), targets))
    sys.exit(0 if all(results) else 1)
