import pytest
from onnx import defs

from onnxgen.semantics import operators
from onnxgen.semantics.evaluation import MOVES
from onnxgen.semantics.quantization import QUANTIZATION_OPS

CONTRIB = {
    *("TreeEnsemble", "TreeEnsembleRegressor"),
    "BiasGelu",
    "FastGelu",
    "GroupQueryAttention",
    "MultiHeadAttention",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
}


def test_every_row_names_a_real_operator():
    assert {op for op in operators.OPERATORS if not defs.has(op)} <= CONTRIB | QUANTIZATION_OPS


@pytest.mark.parametrize("op", sorted(operators.REDUCTIONS))
def test_reductions_take_axes_and_keepdims(op):
    schema = defs.get_schema(op, 21)
    assert schema.inputs[1].name == "axes"
    assert "keepdims" in schema.attributes


def test_opset_23_operators_are_missing_before_it():
    for op in operators.FUSED_OPSET_OPS:
        assert defs.has(op, 23, "")
        assert not defs.has(op, 22, "")


def test_what_constant_folding_only_moves_is_layout():
    assert MOVES.keys() | operators.VIEWS | operators.REPEATS <= operators.LAYOUT
