import pytest

from mil2onnx.proto.network_schema import LAYERS
from mil2onnx.proto.records import fields_of
from mil2onnx.proto.schema import MESSAGES

SCALARS = {
    "int": (3, 4, 5, 13),
    "bool": (8,),
    "float": (2,),
    "floats": (2,),
    "str": (9,),
    "bytes": (12,),
}


def compare(kind, descriptor):
    ours = fields_of(kind)
    for theirs in descriptor.fields:
        field = ours[theirs.name]
        assert field.number == theirs.number
        if theirs.enum_type:
            assert len(field.type.split("|")) == len(theirs.enum_type.values)
        elif field.type in MESSAGES:
            compare(field.type, theirs.message_type)
        elif field.type in SCALARS:
            assert theirs.type in SCALARS[field.type]
        assert field.repeated == theirs.is_repeated or field.type in ("floats", "ignored")


def test_the_schema_is_that_of_coremltools():
    messages = pytest.importorskip("coremltools.proto.NeuralNetwork_pb2")
    kinds = messages.NeuralNetworkLayer.DESCRIPTOR.oneofs_by_name["layer"].fields
    assert {found.name: found.number for found in kinds} == {k: n for k, (n, _) in LAYERS.items()}
    for found in kinds:
        compare(found.name, found.message_type)
