"""Generate src/thumbtrio/rpc/generated from proto/. With --check, only say if it is stale."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "proto"
GENERATED = ROOT / "src/thumbtrio/rpc/generated"


def generate(into: Path) -> None:
    # protoc finds the plugin, and the plugin finds ruff, on PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    result = subprocess.run(
        [
            *(sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTOS}"),
            f"--python_betterproto2_out={into}",
            "--python_betterproto2_opt=client_generation=none,google_protobuf_descriptors",
            *sorted(PROTOS.rglob("*.proto")),
        ],
        cwd=into,
        env=os.environ | {"PATH": path, "RUFF_NO_CACHE": "true"},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(result.stderr)
    (into / "py.typed").unlink()


def sources(folder: Path) -> dict[Path, str]:
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.py")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch, "generated")
        fresh.mkdir()
        generate(fresh)
        if not check:
            shutil.rmtree(GENERATED, ignore_errors=True)
            shutil.copytree(fresh, GENERATED)
        elif stale := {path for path, _ in sources(fresh).items() ^ sources(GENERATED).items()}:
            sys.exit(f"Run scripts/generate_protos.py. Stale: {', '.join(map(str, sorted(stale)))}")


if __name__ == "__main__":
    main()
