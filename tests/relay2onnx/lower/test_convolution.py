import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.graphs import normal
from tests.support.relay_programs import convert, program_text, run


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def convolved(x, w, padding=((0, 0), (0, 0)), strides=(1, 1), groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1]]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)


@pytest.mark.parametrize("flexible", [(), (5, 7)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_channels_last(dtype, flexible):
    x, w = normal(1, 4, 5, 7, dtype=dtype), normal(6, 2, 2, 3, dtype=dtype)
    found = run(
        "nn.conv2d(%x, %w, strides=[2, 1], padding=[0, 1, 2, 0], groups=2,"
        ' data_layout="NHWC", kernel_layout="HWIO")',
        x=x.transpose(0, 2, 3, 1),
        weights={"w": w.transpose(2, 3, 1, 0)},
        flexible=flexible,
    )
    expected = convolved(x, w, [(0, 2), (1, 0)], (2, 1), 2).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(found, expected, atol=100 * np.finfo(dtype).eps)


def test_depthwise_weight_with_a_multiplier():
    x, w = normal(1, 3, 4, 4), normal(3, 2, 2, 2)
    found = run("nn.conv2d(%x, %w, groups=3, channels=6)", x=x, w=w)
    np.testing.assert_allclose(found, convolved(x, w.reshape(6, 1, 2, 2), groups=3), atol=1e-5)


def test_blocked_layouts():
    x, w = normal(1, 4, 5, 5), normal(6, 4, 2, 2)
    found = run(
        'nn.contrib_conv2d_NCHWc(%x, %w, data_layout="NCHW2c", kernel_layout="OIHW2i3o",'
        ' out_layout="NCHW3c")',
        x=x.reshape(1, 2, 2, 5, 5).transpose(0, 1, 3, 4, 2),
        w=w.reshape(2, 3, 2, 2, 2, 2).transpose(0, 2, 4, 5, 3, 1),
    )
    expected = convolved(x, w).reshape(1, 2, 3, 4, 4).transpose(0, 1, 3, 4, 2)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    ("data", "weight", "result"),
    [("uint8", "int8", "int32"), ("int8", "int8", "int32"), ("int16", "int16", "int64")],
)
def test_integers_are_exact_over_their_whole_range(data, weight, result, groups):
    x, w = integers(data, 1, 4, 5, 5), integers(weight, 4, 4 // groups, 3, 3)
    body = f'nn.conv2d(%x, %w, padding=[1], groups={groups}, out_dtype="{result}")'
    expected = convolved(x.astype(result), w.astype(result), [(1, 1)] * 2, groups=groups)
    np.testing.assert_array_equal(run(body, x=x, weights={"w": w}), expected, strict=True)


@pytest.mark.parametrize(("zx", "zw"), [(7, -3), (-1, 0), (200, [1, 2, 3])])
def test_quantised_convolution_pads_with_the_zero_point(zx, zw):
    x, w, zw = integers("uint8", 1, 2, 4, 4), integers("int8", 3, 2, 2, 2), np.int32(zw)
    body = f'qnn.conv2d(%x, %w, {zx}, %z, 1f, 1f, padding=[1, 1], out_dtype="int32")'
    expected = convolved(x.astype(int) - zx, w - zw.reshape(-1, 1, 1, 1), [(1, 1)] * 2)
    np.testing.assert_array_equal(run(body, x=x, weights={"w": w, "z": zw}), expected)


def test_depthwise_zero_points_follow_the_stored_channels():
    x, w, zw = integers("uint8", 1, 2, 4, 4), integers("int8", 2, 3, 2, 2), np.int32([5, -9])
    body = 'qnn.conv2d(%x, %w, 0, %z, 1f, 1f, groups=2, channels=6, out_dtype="int32")'
    expected = convolved(x, (w - zw.reshape(2, 1, 1, 1)).reshape(6, 1, 2, 2), groups=2)
    np.testing.assert_array_equal(run(body, x=x, weights={"w": w, "z": zw}), expected)


def test_widened_bytes_are_multiplied_as_bytes():
    x, w = integers("int8", 2, 64), integers("int8", 3, 64).astype(np.int16)
    body = 'nn.dense(subtract(cast(%x, dtype="int16"), 5i16), %w, out_dtype="int32")'
    model = convert(program_text(body, x=x, w=w), {"w": w})
    assert model.ops["MatMulInteger"] == 1
    np.testing.assert_array_equal(model(x), (x.astype(int) - 5) @ w.T)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_transposed(dtype):
    x, w = np.array([[[1, 2, 3]]], dtype), np.array([[[1, 10, 100]]], dtype)
    body = "nn.conv1d_transpose(%x, %w, strides=[2], padding=[1, 0], output_padding=[1])"
    assert run(body, x=x, w=w).tolist() == [[[10, 102, 20, 203, 30, 300, 0]]]


def test_packed_dense():
    x, w = normal(2, 5), normal(6, 5)
    packed = w.reshape(2, 3, 5).transpose(0, 2, 1)
    found = run('nn.contrib_dense_pack(%x, %w, weight_layout="NC3n")', x=x, w=packed)
    np.testing.assert_allclose(found, x @ w.T, atol=1e-5)


def test_sparse_dense_with_an_empty_row():
    x = np.float32([[1, 10, 100]])
    parts = {"v": np.float32([2, 3, 4]), "c": np.int32([0, 2, 1]), "s": np.int32([0, 2, 2, 3])}
    assert run("nn.sparse_dense(%x, %v, %c, %s)", x=x, **parts).tolist() == [[302, 0, 40]]


WINOGRAD = "nn.contrib_conv2d_winograd_without_weight_transform"


def test_winograd_weight_is_recovered():
    x, w = normal(1, 2, 5, 5), normal(3, 2, 3, 3)
    g = np.float32([[1, 0, 0], [0.5, -0.5, 0.5], [0.5, 0.5, 0.5], [0, 0, 1]])
    tiles = np.einsum("ai,bj,ocij->abco", g, g, w)
    found = run(f"{WINOGRAD}(%x, %w, tile_size=2, channels=3, kernel_size=[3, 3])", x=x, w=tiles)
    np.testing.assert_allclose(found, convolved(x, w), atol=1e-5)


def test_gemm_weight_is_recovered():
    x, w = normal(1, 3, 4, 4), normal(5, 3, 2, 2)
    matrix = np.pad(w.transpose(2, 3, 1, 0).reshape(12, 5), [(0, 4), (0, 3)])
    found = run(
        "nn.contrib_conv2d_gemm_without_weight_transform(%x, %w, channels=5, kernel_size=[2, 2],"
        ' data_layout="NHWC", kernel_layout="HWIO")',
        x=x.transpose(0, 2, 3, 1),
        w=matrix.reshape(2, 8, 2, 4).transpose(2, 0, 1, 3),
    )
    np.testing.assert_allclose(found, convolved(x, w).transpose(0, 2, 3, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('nn.conv2d(%x, %w, data_layout="NCHQ")', "not a layout"),
        ("nn.conv2d(%x, %w, kernel_size=[3, 3])", "kernel_size"),
        ("nn.conv2d(%x, %w, channels=9)", "channels"),
        ("nn.conv2d(%x, %w, strides=[1, 1, 1])", "strides"),
        (f"{WINOGRAD}(%x, %w, tile_size=2, channels=4, kernel_size=[3, 3])", "cannot be told"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(SourceError, match=message):
        run(body, x=normal(1, 4, 5, 5), w=normal(4, 4, 4, 4))
