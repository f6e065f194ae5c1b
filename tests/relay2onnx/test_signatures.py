"""The lowering and the interpreter take the same operators and attributes, with equal defaults."""

from relay2onnx import lower, reference
from tests.support.signatures import signature_differences


def test_both_tables_have_the_same_operators():
    assert list(lower.op) == list(reference.op)


def test_both_tables_take_the_same_arguments():
    assert signature_differences(lower.op, reference.op, operands_by_position=True) == []
