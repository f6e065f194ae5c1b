from mil2onnx import lower, reference
from tests.support.signatures import signature_differences


def test_both_tables_take_the_same_arguments_with_the_same_defaults():
    assert signature_differences(lower.op, reference.op) == []


def test_only_the_random_operators_are_not_interpreted():
    assert set(reference.op) <= set(lower.op)
    assert all(name.startswith("random_") for name in set(lower.op) - set(reference.op))
