import itertools

import numpy as np
import pytest

from irsource.errors import SourceError
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F16, F32, I32
from onnxgen.recipes.control_flow import branch, loop
from onnxgen.semantics.schemas import KERNEL_TYPES
from tests.support.graphs import build, normal

BOUNDS = [None, 0, 2, 9, -1, -3]


@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_slice_sizes_hold_for_every_length(step):
    b = Builder()
    x = b.input("x", F32, [None])
    for start, stop in itertools.product(BOUNDS, BOUNDS):
        (size,) = b.slice(x, 0, start, stop, step).dims
        for length in range(3, 12):
            assert d.evaluate(size, {"s1": length}) == len(range(length)[start:stop:step])


def test_sizes_are_computed_at_run_time():
    def graph(b, x):
        y = b.MaxPool(x, kernel_shape=[3], strides=[2], pads=[1, 1])
        return b.sizes([y.dims[2], d.minimum(x.dims[2], 5), (x.dims[2] - 9) // 2], I32)

    model = build(graph, normal(1, 1, 7), flexible=[7])
    assert model(normal(1, 1, 4)).tolist() == [2, 4, -3]
    assert model(normal(1, 1, 11)).tolist() == [6, 5, 1]


def test_shape_arithmetic_is_followed():
    b = Builder()
    x = b.input("x", F32, [None, 6])
    rows = b.Mul(b.Gather(b.Cast(b.Shape(x), to=I32), [0]), 2)
    shape = b.Cast(b.Concat(rows, [-1], axis=0), to=np.dtype("int64"))
    assert b.Reshape(x, shape).dims == (2 * x.dims[0], 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda b, x: b.Add(x, b.constant(normal(4))), r"\[2, 3\] and \[4\] do not broadcast"),
        (lambda b, x: b.MatMul(x, x), "cannot multiply"),
        (lambda b, x: b.reshape(x, [4, -1]), "cannot reshape"),
        (lambda b, x: b.Add(x, b.cast(x, I32)), "different types"),
        (lambda b, x: b.transpose(x, [0, 2]), "axis 2 is out of range"),
        (lambda b, x: b.full([2**40, 2**40], 0, F32), "size limit"),
    ],
)
def test_misfits_are_refused(make, message):
    b = Builder()
    with pytest.raises(SourceError, match=message):
        make(b, b.input("x", F32, [2, 3]))


def test_types_without_a_kernel_are_widened():
    x = np.array([[3, -200, 7]], np.int16)
    model = build(lambda b, x: [b.Where(b.Less(x, 0), b.Neg(x), x), b.ArgMax(x, axis=1)], x)
    magnitudes, largest = model(x)
    np.testing.assert_array_equal(magnitudes, np.array([[3, 200, 7]], np.int16), strict=True)
    assert largest.tolist() == [[2]]
    assert model.warnings == []


def test_losing_fp64_is_a_warning():
    model = build(lambda b, x: b.Tan(x), np.zeros(2))
    assert model.warnings == [
        "ONNX Runtime has no float64 kernel for Tan, so it is computed in float32"
    ]


def test_the_kernel_table_claims_nothing_that_the_runtime_lacks():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    names = {"float32": "float", "float64": "double", "object": "string"}
    present = {}
    for kernel in get_all_opkernel_def():
        low, high = kernel.version_range
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain and low <= 21 <= high:
            present.setdefault(kernel.op_name, set()).update(*kernel.type_constraints.values())
    for op in KERNEL_TYPES.keys() & present.keys():
        assert {f"tensor({names.get(t.name, t.name)})" for t in KERNEL_TYPES[op]} <= present[op], op


def test_weights_are_not_read_while_building():
    def refuse():
        raise AssertionError("read")

    b = Builder()
    weight = b.weight(Weight(F16, (512, 256), refuse))
    assert b.MatMul(b.input("x", F16, [1, 256]), b.swap_last_axes(weight)).dims == (1, 512)


def test_widening_restores_the_literal_that_was_meant():
    x = np.array([1000], np.float16)
    model = build(lambda b, x: b.cast(b.Mul(x, 1.702), F32), x)
    assert model(x) == pytest.approx(1702, rel=1e-7)


def test_rounding_with_exact_types_survives_widening():
    def graph(b, x):
        with b.exact_types():
            rounded = b.cast(x, F16)
        return [b.cast(rounded, F32), b.cast(b.cast(x, F16), F32)]

    x = np.array([1.0001, 1e6], np.float32)
    rounded, carried = build(graph, x)(x)
    assert rounded.tolist() == [1, np.inf]
    np.testing.assert_array_equal(carried, x)


def test_io_precision_gives_fp32_ends():
    x = np.array([0.5, 2], np.float16)
    model = build(lambda b, x: [b.Neg(x), x], x, io_precision="fp32", precision="source")
    negated, same = model(x.astype(np.float32))
    np.testing.assert_array_equal(negated, np.array([-0.5, -2], np.float32), strict=True)
    assert same.dtype == np.float32


def test_a_loop_may_grow_its_variable_and_hold_a_branch():
    def graph(b, x, count):
        def body(values):
            index, grown = values
            is_even = b.Equal(b.Mod(index, 2), 0)
            (part,) = branch(b, is_even, lambda: [x], lambda: [b.Neg(x)])
            return [b.Add(index, 1), b.concat([grown, part], 0)]

        return loop(b, [b.constant(0), x], lambda values: b.Less(values[0], count), body)[1]

    x = np.array([1, 2], np.float16)
    model = build(graph, x, np.int64(0))
    assert model(x, np.int64(2)).tolist() == [1, 2, 1, 2, -1, -2]
    assert model(x, np.int64(0)).tolist() == [1, 2]


def test_equal_types_do_not_share_a_folded_value():
    b = Builder()
    tables = [b.constant(np.arange(5000) + start) for start in (0, 7)]
    assert [b.known(b.Gather(table, 3)).item() for table in tables] == [3, 10]


def test_a_retyped_constant_gives_results_of_its_new_type():
    b = Builder()
    x = b.Neg(b.constant(np.ones((10, 10), np.float16)))
    assert b.Abs(x).dtype == np.float16
    x.dtype = np.dtype(np.float32)
    assert b.Abs(x).dtype == np.float32
