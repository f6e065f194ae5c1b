"""Operators that move elements about, and those that make tensors."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from irsource.errors import SourceError
from tests.support.mil_programs import check, convert, operator, program

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
SQUARE = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
FLEXIBLE = pytest.mark.parametrize("flexible", [(), (3, 4)])


@FLEXIBLE
@pytest.mark.parametrize(
    ("name", "constants", "expected"),
    [
        ("identity", {}, X),
        ("shape", {}, np.int32([2, 3, 4])),
        ("flatten2d", {"axis": -1}, X.reshape(6, 4)),
        ("expand_dims", {"axes": [-1, 1]}, X.reshape(2, 1, 3, 4, 1)),
        ("transpose", {"perm": [-1, 0, 1]}, X.transpose(2, 0, 1)),
        ("reverse", {}, np.flip(X)),
        ("reverse", {"axes": [-2]}, X[:, ::-1]),
        ("split", {"axis": -1, "num_splits": 2}, np.split(X, 2, -1)),
        ("crop", {"crop_height": [1, 0], "crop_width": [1, 2]}, X[:, 1:, 1:2]),
        ("band_part", {"lower": 0, "upper": 1}, np.tril(np.triu(X), 1)),
        ("band_part", {"lower": 1}, np.triu(X, -1)),
    ],
)
def test_constant_arguments(name, constants, expected, flexible):
    check(name, {"x": X}, expected, flexible=flexible, **constants)


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("name", "argument", "given", "constants", "expected"),
    [
        ("reshape", "shape", [0, -1, 2], {}, X.reshape(2, 6, 2)),
        ("reshape", "shape", [-1, 0], {}, X.reshape(6, 4)),
        ("reshape", "shape", [0, 3, -1, 0], {}, X.reshape(1, 3, 2, 4)),
        ("tile", "reps", [2, 1, 3], {}, np.tile(X, [2, 1, 3])),
        ("split", "split_sizes", [1, 3], {"axis": 2}, np.split(X, [1], 2)),
        ("pad", "pad", [1, 0, 0, 2], {}, np.pad(X, [(0, 0), (1, 0), (0, 2)])),
        ("pad", "pad", [0, 0, 0, 0, 2, 1], {"mode": "reflect"}, X[..., [2, 1, 0, 1, 2, 3, 2]]),
        ("pad", "pad", [2, 0], {"mode": "replicate"}, X[..., [0, 0, 0, 1, 2, 3]]),
    ],
)
def test_arguments_that_may_be_computed(name, argument, given, constants, expected, is_constant):
    given = {argument: np.int32(given)}
    if is_constant:
        check(name, {"x": X}, expected, **given, **constants)
    else:
        check(name, {"x": X, **given}, expected, **constants)


def test_known_sizes_survive_beside_computed_ones():
    text = """tensor s = concat(values = (tensor<int32, [1]>([2]), n), axis = int32(0));
        tensor y = reshape(x = x, shape = s);"""
    model = convert(program(text, {"x": X, "n": np.int32([12])}))
    assert model.session.get_outputs()[0].shape[0] == 2
    np.testing.assert_array_equal(model(X, np.int32([12])), X.reshape(2, 12))


def test_reshape_like():
    how = {
        "begins": b"(int32(0), int32(1))",
        "ends": b"(int32(1), int32(0))",
        "end_masks": b"(bool(false), bool(true))",
    }
    inputs = {"x": X, "ref_tensors": (np.zeros((4, 9), np.int32), np.zeros((9, 3, 2), bool))}
    check("reshape_like", inputs, X.reshape(4, 3, 2), **how)


def test_squeeze_leaves_axes_of_other_sizes():
    x = X.reshape(1, 24, 1)
    check("squeeze", {"x": x}, X.ravel(), flexible=(24,))
    check("squeeze", {"x": x}, x[0], axes=[0, 1])


@pytest.mark.parametrize("shape", [(1,), ()])
def test_squeeze_of_a_flexible_axis_follows_the_declared_type(shape):
    x = np.float32([5])
    check("squeeze", {"x": x}, x.reshape(shape), axes=[0], flexible=(1,))


@pytest.mark.parametrize("dtype", [np.float16, np.int16, np.bool_])
def test_joins(dtype):
    a, b = np.array([[1, 0], [1, 1]], dtype), np.array([[0, 0], [0, 1]], dtype)
    check("concat", {"values": (a, b)}, np.hstack([a, b]), axis=-1)
    check("concat", {"values": (a[0, 0], b[0, 0])}, a[0], axis=0)
    check("stack", {"values": (a, b)}, np.stack([a, b], -1), axis=-1)
    expected = np.array([a[0], b[0], a[1], b[1]])
    check("concat", {"values": (a, b)}, expected, axis=0, interleave=True, flexible=(2,))


@pytest.mark.parametrize("flexible", [(), (23,)])
@pytest.mark.parametrize(("size", "stride"), [(4, 4), (3, 1), (6, 4), (2, 5), (11, 2), (18, 2)])
def test_sliding_windows(size, stride, flexible):
    x = np.arange(46, dtype=np.int16).reshape(23, 2)
    expected = sliding_window_view(x, size, 0)[::stride].swapaxes(1, 2)
    check(
        "sliding_windows", {"x": x}, expected, axis=-2, size=size, stride=stride, flexible=flexible
    )


@pytest.mark.parametrize(
    ("packs", "unpacks", "arguments", "order"),
    [
        ("space_to_depth", "depth_to_space", ["block_size"] * 2, [0, 4, 1, 5, 2, 6, 3, 7]),
        ("pixel_unshuffle", "pixel_shuffle", ["downscale_factor", "upscale_factor"], range(8)),
    ],
)
def test_depth_moves(packs, unpacks, arguments, order):
    deep = np.float32(order).reshape(1, 8, 1, 1)
    check(packs, {"x": SQUARE}, deep, **{arguments[0]: 2})
    check(unpacks, {"x": deep}, SQUARE, **{arguments[1]: 2})


def test_batch_moves():
    x, margins = X.reshape(2, 1, 3, 4), [[1, 0], [0, 2]]
    padded = np.pad(x, [(0, 0), (0, 0), *margins])
    blocks = np.concatenate([padded[..., i::2, j::3] for i in range(2) for j in range(3)])
    check("space_to_batch", {"x": x}, blocks, block_shape=[2, 3], paddings=margins, flexible=(3,))
    check("batch_to_space", {"x": blocks}, x, block_shape=[2, 3], crops=margins, flexible=(12,))


def test_fills():
    check("fill", {"shape": np.int32([2, 3])}, np.full((2, 3), True), value=True)
    check("fill", {"shape": np.int32([2])}, np.zeros(2, np.float32))
    check("fill_like", {"ref_tensor": X}, np.full(X.shape, 7, np.int32), value=7, flexible=(3,))


@pytest.mark.parametrize("limits", [np.int32([9, 2, -3]), np.float32([0, 999.95, 0.1])])
def test_range(limits):
    inputs = dict(zip(("start", "end", "step"), limits, strict=True))
    check("range_1d", inputs, np.arange(*limits.tolist()).astype(limits.dtype), tolerance=1e-6)


def test_one_hot_gives_a_negative_index_no_class():
    inputs = {"indices": np.int32([2, -1]), "one_hot_vector_size": np.int32(3)}
    check("one_hot", inputs, np.int32([[0, 0, 1], [0, 0, 0]]))
    expected = np.float32([[-1, -1], [-1, -1], [5, -1]])
    check("one_hot", inputs, expected, axis=0, on_value=5.0, off_value=-1.0)


@pytest.mark.parametrize(
    ("name", "constants", "mean", "deviation"),
    [
        ("random_uniform", {"low": 2.0, "high": 5.0}, 3.5, 0.75**0.5),
        ("random_normal", {"mean": np.float16(2), "stddev": np.float16(0.5)}, 2, 0.5),
        ("random_bernoulli", {"prob": 0.2}, 0.2, 0.4),
    ],
)
def test_random_distributions(name, constants, mean, deviation):
    example = np.zeros(20000, np.float16 if name == "random_normal" else np.float32)
    model = operator(name, {"shape": np.int32([20000])}, example, seed=1, **constants)
    first, second = (model(np.int32([20000])).astype(np.float64) for _ in range(2))
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.03)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(("mode", "encode"), [("probs", np.asarray), ("logits", np.log)])
def test_random_categorical(mode, encode):
    chances = np.float32([[0.1, 0.7, 0.2], [0.5, 0.01, 0.49]])
    example = np.zeros((2, 20000), np.float32)
    model = operator("random_categorical", {"x": chances}, example, mode=mode, size=20000, seed=1)
    shares = (model(encode(chances))[..., None] == np.arange(3)).mean(1)
    np.testing.assert_allclose(shares, chances, atol=0.02)


@pytest.mark.parametrize(
    ("name", "constants", "message"),
    [
        ("reshape", {"shape": [5, -1]}, "cannot reshape"),
        ("reshape", {"shape": [24.0]}, "must be integers"),
        ("split", {"axis": 1, "num_splits": 2}, "do not add up to 3"),
        ("split", {"axis": 1}, "needs `num_splits` or `split_sizes`"),
        ("tile", {"reps": [2]}, "`reps` must have 3 elements"),
        ("pad", {"pad": [1, 2, 3]}, "3 amounts of padding"),
        ("sliding_windows", {"axis": 1, "size": 4}, "larger than the axis"),
    ],
)
def test_refuses(name, constants, message):
    with pytest.raises(SourceError, match=message):
        operator(name, {"x": X}, X, **constants)
