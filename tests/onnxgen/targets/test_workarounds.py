import numpy as np
import pytest

from tests.support.graphs import build


@pytest.mark.parametrize("opset", [17, 19, 21])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_zero_padding_wins_over_negative_numbers(dtype, opset):
    def graph(b, x):
        padded = b.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1])
        return b.MaxPool(padded, kernel_shape=[2, 2], pads=[0, 0, 0, 0])

    x = np.array([[[[-1, -2], [-3, -4]]]], dtype)
    assert build(graph, x, opset=opset)(x).tolist() == [[[[-1, 0], [0, 0]]]]


WIDE = np.array(
    [
        [0, 2**31, 5, 2**32 - 1],
        [-(2**31) - 1, -1, 2**31 + 7, 3],
        [-(2**63), 2**63 - 1, 2**40, -(2**32)],
    ]
)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: b.Max(x, 4), np.maximum(WIDE, 4)),
        (
            lambda b, x: b.Min(x, WIDE[::-1].copy(), 2**31),
            np.minimum(WIDE, WIDE[::-1]).clip(max=2**31),
        ),
        (lambda b, x: b.Clip(x, 1, 2**31 + 1), WIDE.clip(1, 2**31 + 1)),
        (lambda b, x: b.Clip(x, None, 4), WIDE.clip(max=4)),
        (lambda b, x: b.Sign(x), np.sign(WIDE)),
        (lambda b, x: b.reduce("ReduceMax", x, [1], False), WIDE.max(1)),
        (lambda b, x: b.reduce("ReduceMin", x, [1]), WIDE.min(1, keepdims=True)),
        (lambda b, x: b.reduce("ReduceMin", x, [0], False), WIDE.min(0)),
        (lambda b, x: b.ReduceMax(x, keepdims=0), WIDE.max()),
    ],
)
def test_int64_beyond_32_bits_avoids_the_faulty_kernels(function, expected):
    model = build(function, WIDE)
    assert model(WIDE).tolist() == expected.tolist()
    assert not {"Clip", "Max", "Min", "Sign"} & set(model.ops)


def test_widened_int32_keeps_its_one_node():
    x = np.int32([-5, 9, 2])
    model = build(lambda b, x: b.Clip(b.cast(x, WIDE.dtype), 0, 3), x, optimize=False)
    assert (model(x).tolist(), model.ops["Clip"]) == ([0, 3, 2], 1)


def test_a_sequence_of_length_zero_is_copied():
    x, lengths = np.float32([[1, 2], [3, 4]]), np.int64([0, 2])
    model = build(lambda b, *both: b.ReverseSequence(*both, batch_axis=0, time_axis=1), x, lengths)
    assert (model(x, lengths).tolist(), model.ops["Clip"]) == ([[1, 2], [4, 3]], 1)


@pytest.mark.parametrize(
    ("attrs", "flexible"),
    [
        ({"pads": [0, 0, 1, 1]}, []),
        ({"auto_pad": "SAME_UPPER"}, []),
        ({"auto_pad": "SAME_UPPER"}, [2]),
    ],
)
def test_an_average_counts_the_end_padding_of_each_axis(attrs, flexible):
    def pool(b, x):
        return b.AveragePool(x, kernel_shape=[2, 2], count_include_pad=1, **attrs)

    x = np.float32([[[[4, 8], [12, 16]]]])
    model = build(pool, x, flexible=flexible)
    assert (model(x).tolist(), model.ops["Pad"]) == ([[[[10, 6], [7, 4]]]], 1)


def test_a_norm_over_one_element():
    def both(b, x):
        root = b.Sqrt(b.Add(b.reduce("ReduceMean", b.Mul(x, x), [1]), 16))
        return b.Div(x, root), b.LayerNormalization(x, np.float32([2]), np.float32([7]))

    x = np.float32([[3], [-3]])
    model = build(both, x)
    np.testing.assert_allclose(model(x), [[[0.6], [-0.6]], [[7], [7]]], rtol=1e-6)
    assert not {"LayerNormalization", "RMSNormalization"} & set(model.ops)


@pytest.mark.parametrize("target", ["portable", "cpu", "cuda", "coreml"])
def test_no_average_pool_is_left_in_fp16(target):
    x = np.arange(16, dtype=np.float16).reshape(1, 1, 4, 4)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    model = build(lambda b, x: b.AveragePool(x, **window), x, target=target, precision="source")
    ops = [node.op_type for node in model.compiled.model.graph.node]
    assert ops == ["Cast", "AveragePool", "Cast"]
    assert model(x).ravel().tolist() == [2.5, 4.5, 10.5, 12.5]
