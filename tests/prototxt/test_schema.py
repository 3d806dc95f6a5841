import pytest
from google.protobuf import descriptor_pb2

from tests.support import ROOT

PACKAGE = ROOT / "prototxt" / "caffe_prototxt"


def test_the_descriptor_set_is_that_of_the_proto_file(tmp_path):
    protoc = pytest.importorskip("grpc_tools.protoc", reason="needs the 'dev' extra")
    assert protoc.main(["protoc", f"-I{PACKAGE}", f"-o{tmp_path / 'fresh'}", "caffe.proto"]) == 0
    fresh, shipped = (path.read_bytes() for path in (tmp_path / "fresh", PACKAGE / "caffe.binpb"))
    assert descriptor_pb2.FileDescriptorSet.FromString(fresh) == descriptor_pb2.FileDescriptorSet.FromString(shipped)
