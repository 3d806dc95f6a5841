"""Compile caffe.proto into the descriptor set that ships and the stubs that mypy reads."""

import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from grpc_tools import protoc

PACKAGE = Path(__file__).parent.parent / "prototxt" / "caffe_prototxt"


def main() -> int:
    plugin = shutil.which("protoc-gen-mypy", path=sysconfig.get_path("scripts"))
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--descriptor_set_out={PACKAGE / 'caffe.binpb'}", f"--mypy_out=quiet:{folder}"]
        options = [f"--proto_path={PACKAGE}", f"--plugin=protoc-gen-mypy={plugin}"]
        status = protoc.main(["protoc", *options, *outputs, "caffe.proto"])
        if status == 0:
            shutil.copy(Path(folder) / "caffe_pb2.pyi", PACKAGE / "schema.pyi")
    return status


if __name__ == "__main__":
    sys.exit(main())
