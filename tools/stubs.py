"""Generates the gRPC stubs in proto/ or, with --check, fails if they are out of date."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tools import ROOT

PROTO = ROOT / "proto"


def generate() -> dict[str, bytes]:
    plugins = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc", f"-Icartwheel/proto={PROTO}"),
                f"--plugin=protoc-gen-mypy={plugins / 'protoc-gen-mypy'}",
                f"--plugin=protoc-gen-mypy_grpc={plugins / 'protoc-gen-mypy_grpc'}",
                *(f"--{kind}_out={out}" for kind in ("python", "grpc_python")),
                *(f"--{kind}_out=quiet:{out}" for kind in ("mypy", "mypy_grpc")),
                *(f"cartwheel/proto/{path.name}" for path in sorted(PROTO.glob("*.proto"))),
            ],
            check=True,
        )
        return {path.name: path.read_bytes() for path in Path(out, "cartwheel/proto").iterdir()}


def main() -> None:
    fresh = generate()
    if "--check" not in sys.argv:
        for path in PROTO.glob("*_pb2*"):
            path.unlink()
        for name, data in fresh.items():
            (PROTO / name).write_bytes(data)
    elif fresh != {path.name: path.read_bytes() for path in PROTO.glob("*_pb2*")}:
        sys.exit("The stubs in proto/ are out of date. Run ./dev.sh stubs")


if __name__ == "__main__":
    main()
