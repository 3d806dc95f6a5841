"""The messages and enums of caffe.proto, under their own names.

They live in a private pool, so they work beside any other caffe.proto in the process.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

_files = descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("caffe.binpb").read_bytes())
_pool = descriptor_pool.DescriptorPool()
DESCRIPTOR = _pool.AddSerializedFile(_files.file[0].SerializeToString())

Phase, Type = (EnumTypeWrapper(DESCRIPTOR.enum_types_by_name[name]) for name in ("Phase", "Type"))
TRAIN, TEST = Phase.Value("TRAIN"), Phase.Value("TEST")
for _name, _descriptor in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_factory.GetMessageClass(_descriptor)
