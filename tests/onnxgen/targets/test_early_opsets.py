"""What the opsets before 17 lack gives the values of ONNX's reference implementation."""

import numpy as np
import pytest

from irsource.errors import SourceError
from onnxgen.ir.dtypes import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U32, U64
from onnxgen.targets import decompositions, early_opsets
from tests.support.graphs import build, normal
from tests.support.near_misses import agreeing_model, fires, near_misses


def dequantized_layer(b, channels=2, op="Gemm"):
    codes = b.constant(np.arange(6).reshape(2, 3), U8)
    scale = np.float32([0.5, 0.25] if channels > 1 else 0.5)
    weight = b.DequantizeLinear(
        codes, scale, np.full(scale.shape, 2, U8), axis=0 if scale.ndim else None
    )
    x = b.DequantizeLinear(b.example(2, 3, dtype=U8), 0.5, b.constant(3, U8))
    return b.Gemm(x, weight, transB=1) if op == "Gemm" else b.Add(x, weight)


def halves(b):
    x = b.example(6, 2, dynamic=[0])
    return b.Sub(*b.multi("Split", x, [x.dims[0] // 2, x.dims[0] // 2], outputs=2)[::-1])


GRAPHS = {
    "layer norm": lambda b: b.LayerNormalization(
        b.example(2, 3, 4), b.parameter(3, 4), b.parameter(3, 4), axis=1, epsilon=0.5
    ),
    "layer norm without bias": lambda b: b.LayerNormalization(b.example(2, 4), b.parameter(4)),
    "size": lambda b: b.size(b.example(2, 5, 3, dynamic=[1]).dims[1]),
    "upper triangle": lambda b: b.Trilu(b.example(2, 3, 4), 1),
    "lower triangle": lambda b: b.Trilu(b.example(4, 3, dynamic=[0]), upper=0),
    "hard swish": lambda b: b.HardSwish(b.example(9)),
    "integer relu": lambda b: b.Relu(b.example(9, dtype=I32)),
    "wrapping bytes": lambda b: b.Mul(b.example(9, dtype=I8), 100),
    "short quotient": lambda b: b.Div(b.example(9, dtype=I16), -2),
    "unsigned difference": lambda b: b.Sub(b.constant(1, U32), b.cast(b.Abs(b.example(9)), U32)),
    "half sums": lambda b: b.CumSum(b.example(5, dtype=F16), 0),
    "softmax": lambda b: b.Softmax(b.example(2, 3, 4)),
    "softmax of channels": lambda b: b.Softmax(b.example(2, 3, 4), axis=1),
    "log softmax of rows": lambda b: b.LogSoftmax(b.example(2, 3, 4), axis=0),
    "resize by scales": lambda b: b.Resize(b.example(1, 1, 2, 2), None, [1.0, 1, 2, 2]),
    "resize to sizes": lambda b: b.Resize(b.example(1, 1, 2, 2), None, None, [1, 1, 4, 6]),
    "split": lambda b: b.multi("Split", b.example(5, 2), [2, 3], outputs=2)[1],
    "split of a dynamic axis": halves,
    "sum": lambda b: b.ReduceSum(b.unsqueeze(b.example(2, 3), [1]), [2], keepdims=0),
    "dequantized layer": dequantized_layer,
    "integers in order": lambda b: b.LessOrEqual(b.example(9, dtype=I32), 1),
    "floats in order": lambda b: b.GreaterOrEqual(b.Sqrt(b.Floor(b.example(9))), 1),
    "clipped doubles": lambda b: b.Clip(b.example(9, dtype=F64), -0.5, 0.25),
    "integer power": lambda b: b.Pow(b.example(9, dtype=I32), b.constant(3, I32)),
    "power by an integer": lambda b: b.Pow(b.example(9), b.constant(3, I64)),
    "integer maximum": lambda b: b.Max(b.example(9, dtype=I32), b.example(9, dtype=I32)),
    "batched gather": lambda b: b.GatherND(b.example(2, 3, 4), [[[2]], [[0]]], batch_dims=1),
    "last maximum": lambda b: b.ArgMax(b.Sign(b.example(3, 9)), axis=1, select_last_index=1),
    "largest byte": lambda b: b.ReduceMax(b.example(3, 4, dtype=I8), [1]),
    "celu": lambda b: b.Celu(b.example(9), alpha=2.0),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("opset", [11, 12, 13, 16])
@pytest.mark.parametrize("name", GRAPHS)
def test_values(name, opset):
    options = {"target": "compat", "opset": opset, "optimize": False, "precision": "source"}
    model = agreeing_model(GRAPHS[name], options).compiled.model
    assert model.opset_import[0].version == opset
    assert model.ir_version == {11: 6, 12: 7, 13: 7, 16: 8}[opset]


def test_an_empty_selection_keeps_its_shape():
    def positive_rows(b, x):
        rows = b.Gather(x, b.reshape(b.NonZero(b.Greater(b.Gather(x, 0, axis=1), 0)), [-1]))
        return b.Reshape(rows, [2, rows.dims[0], 3], allowzero=1)

    x = np.abs(normal(4, 6))
    model = build(positive_rows, x, target="compat")
    np.testing.assert_array_equal(model(x), x.reshape(2, 4, 3))
    assert model(-x).shape == (2, 0, 3)


def test_a_static_empty_result_keeps_its_shape():
    x = np.zeros((3, 0), F32)
    assert build(lambda b, x: b.reshape(x, [0, 5]), x, target="compat")(x).shape == (0, 5)


def test_the_sizes_of_inputs_need_no_more_than_a_reshape():
    def swapped(b, x):
        return b.reshape(x, [x.dims[1], x.dims[0]])

    x = normal(2, 3)
    model = build(swapped, x, flexible=[2, 3], target="compat")
    np.testing.assert_array_equal(model(x), x.reshape(3, 2))
    assert "Expand" not in model.ops


def test_a_layer_norm_has_the_form_that_pytorch_exports():
    model = agreeing_model(GRAPHS["layer norm"], {"target": "compat"}).compiled.model
    ops = " ".join(node.op_type for node in model.graph.node)
    assert ops == "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"


@pytest.mark.parametrize(("change", "left"), [({}, 0), ({"channels": 1}, 1), ({"op": "Add"}, 1)])
def test_an_input_is_dequantized_by_arithmetic_only_beside_a_float_weight(change, left):
    model = agreeing_model(dequantized_layer, {"target": "compat", "opset": 12}, **change)
    on_inputs = [node for node in model.compiled.model.graph.node if "x0" in node.input]
    assert sum(node.op_type == "DequantizeLinear" for node in on_inputs) == left


@near_misses({"outputs": 2})
def test_a_layer_norm_whose_statistics_are_read_stays(change):
    def graph(b, outputs=1):
        return b.multi("LayerNormalization", b.example(2, 4), b.parameter(4), outputs=outputs)[-1]

    assert fires(early_opsets.expand_layer_norm, graph, **change) == (not change)


@near_misses({"dtype": F32}, {"dtype": I32}, {"dtype": U64})
def test_only_small_integers_are_widened(change):
    def graph(b, dtype=I8):
        return b.Add(b.example(3, dtype=dtype), 1)

    assert fires(early_opsets.widen_small_integers, graph, **change) == (not change)


@near_misses({"dtype": F32})
def test_only_a_clip_of_doubles_is_decomposed(change):
    def graph(b, dtype=F64):
        return b.Clip(b.example(3, dtype=dtype), 0, 1)

    assert fires(early_opsets.clip_doubles_by_comparing, graph, **change) == (not change)


def volume_sample(b, x):
    return b.GridSample(b.unsqueeze(x, [0]), b.unsqueeze(x, [0]))


@pytest.mark.parametrize(
    ("graph", "problem", "hint"),
    [
        (lambda b, x: b.GridSample(x, b.transpose(x, [0, 2, 3, 1])), "no operator", "--opset 16"),
        (volume_sample, "no operator", "--target portable"),
    ],
)
def test_what_an_opset_cannot_say_is_refused(graph, problem, hint):
    with pytest.raises(SourceError, match=problem) as caught:
        build(graph, normal(1, 2, 3, 3), target="compat")
    assert hint in caught.value.diagnostics[0].hint


@pytest.mark.parametrize(("target", "opset"), [("portable", 13), ("web", 16), ("compat", 21)])
def test_each_target_has_its_opsets(target, opset):
    with pytest.raises(SourceError, match=f"--target {target} takes the opsets"):
        build(lambda b, x: x, normal(2), target=target, opset=opset)


@pytest.mark.parametrize(
    ("rule", "graph"),
    [
        (early_opsets.widen_small_integers, lambda b: b.Equal(b.example(3, dtype=BOOL), True)),
        (
            early_opsets.slice_computed_parts,
            lambda b: b.multi("Split", b.example(3), [1, 2], outputs=2)[0],
        ),
        (
            early_opsets.slice_computed_parts,
            lambda b: b.multi("Split", b.example(4), outputs=2, num_outputs=2)[0],
        ),
        (
            decompositions.search_backwards,
            lambda b: b.ArgMax(b.parameter(99, 99), select_last_index=1),
        ),
        (
            decompositions.transpose_blocks,
            lambda b: b.SpaceToDepth(b.example(1, 1, 2, 2, dynamic=[0]), blocksize=2),
        ),
    ],
)
def test_near_misses(rule, graph):
    assert not fires(rule, graph)
