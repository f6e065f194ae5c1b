import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32
from onnxgen.passes import images
from tests.support.graphs import build, normal
from tests.support.near_misses import fires, fires_and_agrees, near_misses

X = normal(2, 4, 6, 8)


def pointwise(x, weight, bias=0):
    return (x.transpose(0, 2, 3, 1) @ weight[:, :, 0, 0].T + bias).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("rows", "op"),
    [
        ([[0, 0, 1, 0]], "Slice"),
        ([[0, 0, 1, 0], [1, 0, 0, 0]], "Gather"),
        ([[0, 0, 2, 0]], "Conv"),
        ([[0, 1, 1, 0]], "Conv"),
        ([[0, 0, 0, 0]], "Conv"),
    ],
)
def test_only_rows_of_the_identity_select_channels(rows, op):
    weight = np.array(rows, np.float32)[:, :, None, None]
    model = build(lambda b, x: b.Conv(x, weight), X)
    assert model.ops == {op: 1}
    np.testing.assert_allclose(model(X), pointwise(X, weight), atol=1e-6)


def test_reordered_channels_are_one_gather():
    model = build(lambda b, x: b.concat([b.slice(x, 1, i, i + 1) for i in (2, 1, 0)], 1), X)
    assert model.ops == {"Gather": 1}
    np.testing.assert_array_equal(model(X), X[:, 2::-1])


@pytest.mark.parametrize("by_sizes", [False, True])
@pytest.mark.parametrize("has_second_user", [False, True])
def test_channels_are_mixed_before_enlarging(by_sizes, has_second_user):
    weight, bias = normal(3, 4, 1, 1), normal(3)

    def graph(b, x):
        target = (None, [*x.dims[:2], 12, 16]) if by_sizes else ([1.0, 1.0, 2.0, 2.0],)
        large = b.Resize(x, None, *target, mode="nearest")
        return [b.Conv(large, weight, bias), large if has_second_user else x]

    model = build(graph, X, flexible=[2])
    order = [node.op_type for node in model.compiled.model.graph.node]
    assert (order.index("Conv") < order.index("Resize")) != has_second_user
    want = pointwise(X.repeat(2, 2).repeat(2, 3), weight, bias)
    np.testing.assert_allclose(model(X)[0], want, atol=1e-5)


@pytest.mark.parametrize(("second_mode", "resizes"), [("floor", 1), ("ceil", 2)])
def test_maps_that_are_enlarged_alike_are_added_first(second_mode, resizes):
    def graph(b, *maps):
        attrs = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
        return b.Add(
            *(
                b.Resize(x, None, [1.0, 1.0, 1.0, 2.0], nearest_mode=mode, **attrs)
                for x, mode in zip(maps, ["floor", second_mode], strict=True)
            )
        )

    other = normal(*X.shape, seed=1)
    model = build(graph, X, other, flexible=[2])
    assert model.ops == {"Resize": resizes, "Add": 1}
    columns = getattr(np, second_mode)(np.arange(16) / 2).clip(0, 7).astype(int)
    np.testing.assert_allclose(model(X, other), X.repeat(2, 3) + other[..., columns], atol=1e-6)


@pytest.mark.parametrize(("window", "pools"), [(2, 0), (4, 1)])
def test_a_pool_before_a_mean_goes_if_it_covers_everything(window, pools):
    def graph(b, x):
        pooled = b.AveragePool(x, kernel_shape=[window] * 2, strides=[window] * 2)
        return b.reduce("ReduceMean", pooled, [2, 3], keepdims=False)

    model = build(graph, X)
    assert model.ops["AveragePool"] == pools
    np.testing.assert_allclose(model(X), X[:, :, : 6 // window * window].mean((2, 3)), atol=1e-6)


@pytest.mark.parametrize("is_shown", [False, True])
def test_channels_are_padded_between_convolutions_only(is_shown):
    first, second, last = normal(12, 4, 1, 1), normal(12, 12, 1, 1), normal(3, 24, 1, 1)

    def graph(b, x):
        hidden = b.Sigmoid(b.Conv(x, first, normal(12)))
        joined = b.concat([b.Add(hidden, b.Conv(hidden, second)), hidden], 1)
        return [b.Conv(b.MaxPool(joined, kernel_shape=[6, 8]), last), hidden if is_shown else x]

    model = build(graph, X, target="cpu", flexible=[2])
    shapes = [info.type.tensor_type.shape for info in model.compiled.model.graph.value_info]
    assert {shape.dim[1].dim_value for shape in shapes} == ({12, 24} if is_shown else {16, 32})
    hidden = 1 / (1 + np.exp(-pointwise(X, first, normal(12))))
    joined = np.concatenate([hidden + pointwise(hidden, second), hidden], 1)
    want = pointwise(joined.max((2, 3), keepdims=True), last)
    np.testing.assert_allclose(model(X)[0], want, atol=1e-4)


@near_misses({"bias": 1}, {"count": 0})
def test_a_selection_of_channels_has_no_bias(change):
    def graph(b, bias=0, count=2):
        weight = np.eye(count, 4, dtype=F32)[:, :, None, None]
        return b.Conv(b.example(1, 4, 3, 3), weight, np.full(count, bias, F32))

    check = fires if "count" in change else fires_and_agrees
    assert check(images.select_channels, graph, **change) == (not change)


@near_misses({"sources": 2}, {"axis": 2}, {"count": images.MOST_CHANNELS_GATHERED + 1})
def test_a_few_slices_of_one_tensor_are_gathered(change):
    def graph(b, sources=1, axis=1, count=3):
        xs = [b.example(2, count, count) for _ in range(sources)]
        return b.concat(
            [b.slice(xs[i % sources], axis, i, i + 1) for i in range(count)][::-1], axis
        )

    assert fires_and_agrees(images.reorder_channels, graph, **change) == (not change)


def resized(b, x, scales=(1, 1, 2, 2), crops=False, mode="linear", antialias=None):
    """With `crops`, a part of the result lies outside `x` and is filled with 5."""
    sizes = [int(size * scale) for size, scale in zip(x.dims, scales, strict=True)]
    if not crops:
        return b.Resize(x, None, None, sizes, mode=mode, antialias=antialias)
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 5.0}
    return b.Resize(x, np.float32([0, 0, 0, 0, 1, 1, 1.5, 1.5]), None, sizes, mode=mode, **attrs)


@near_misses(
    {"scales": (1, 2, 2, 2), "mode": "nearest"},
    {"scales": (1, 1, 1, 1.5)},
    {"crops": True},
    {"antialias": 1},
    {"channels": 5},
)
def test_only_a_convolution_that_saves_work_moves_above_an_interpolation(change):
    def graph(b, channels=3, **resize):
        large = resized(b, b.example(1, 4, 4, 4), **resize)
        return b.Conv(large, b.parameter(channels, large.dims[1], 1, 1), b.parameter(channels))

    assert fires_and_agrees(images.mix_channels_before_enlarging, graph, **change) == (not change)


@near_misses({"channel_scale": 1.2})
def test_a_convolution_stays_below_a_resize_that_shifts_its_channels(change):
    def graph(b, channel_scale=1):
        scales = np.float32([1, channel_scale, 2, 2])
        large = b.Resize(b.example(1, 4, 4, 4), None, scales)
        return b.Conv(large, b.parameter(3, 4, 1, 1))

    assert fires_and_agrees(images.mix_channels_before_enlarging, graph, **change) == (not change)


@near_misses({"dtype": F16}, {"crops": True}, {"scales": (1, 1, 0.5, 0.5)})
def test_a_sum_moves_above_an_enlargement_in_fp32(change):
    def graph(b, dtype=F32, **resize):
        return b.Add(*(resized(b, b.example(1, 2, 4, 4, dtype=dtype), **resize) for _ in range(2)))

    assert fires_and_agrees(images.add_before_enlarging, graph, **change) == (not change)


@near_misses(
    {"is_shared": True},
    {"axes": [3]},
    {"strides": [2, 3], "ceil_mode": 1},
    {"pads": [0, 1, 0, 0]},
    {"dilations": [1, 2], "ceil_mode": 1},
)
def test_only_windows_that_tile_the_input_leave_its_mean_unchanged(change):
    def graph(b, is_shared=False, axes=(2, 3), strides=(2, 2), **attrs):
        x = b.example(1, 2, 4, 4)
        pooled = b.AveragePool(x, kernel_shape=[2, 2], strides=list(strides), **attrs)
        return b.reduce("ReduceMean", b.share(pooled, is_shared), axes)

    assert fires_and_agrees(images.skip_pool_before_mean, graph, **change) == (not change)
