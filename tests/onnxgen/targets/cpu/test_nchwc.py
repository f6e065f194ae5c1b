import numpy as np
import pytest

from onnxgen.targets.cpu import nchwc
from tests.support.graphs import build, normal
from tests.support.layers import convolved, whole
from tests.support.rewrites import cases, check_rules


@pytest.mark.parametrize("group", [1, 2, 16])
def test_a_convolution_in_time_runs_in_two_dimensions(group):
    x, weight = normal(2, 16, 9), normal(16, 16 // group, 3)

    def graph(b, x):
        return b.Conv(x, weight, strides=[2], dilations=[2], pads=[1, 2], group=group)

    model = build(graph, x, target="cpu", flexible=[9])
    assert model.ops["Unsqueeze"] == (group != 2)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2)]).reshape(2, group, -1, 12)
    frames = np.stack([padded[..., start : start + 5 : 2] for start in range(0, 8, 2)], -1)
    want = np.einsum("ngckt,gock->ngot", frames, weight.reshape(group, -1, 16 // group, 3))
    np.testing.assert_allclose(model(x), want.reshape(2, 16, 4), atol=1e-4)


@pytest.mark.parametrize("is_shown", [False, True])
def test_joined_inputs_are_convolved_apart(is_shown):
    x, y, weight, bias = normal(1, 16, 3, 3), normal(1, 32, 3, 3), normal(5, 48, 3, 3), normal(5)

    def graph(b, x, y):
        joined = b.concat([x, y], 1)
        return [b.Conv(joined, weight, bias), joined if is_shown else x]

    model = build(graph, x, y, target="cpu")
    assert model.ops["Concat"] == is_shown
    want = (np.concatenate([x, y], 1) * weight).sum((1, 2, 3)) + bias
    np.testing.assert_allclose(model(x, y)[0].ravel(), want, atol=1e-4)


def test_groups_of_whole_blocks_run_in_two_dimensions():
    x, weight = normal(1, 32, 12), normal(64, 16, 1)
    model = build(lambda b, x: b.Conv(x, weight, group=2), x, target="cpu")
    assert model.ops["Unsqueeze"] == 1
    want = weight.reshape(2, 32, 16) @ x.reshape(2, 16, 12)
    np.testing.assert_allclose(model(x), want.reshape(1, 64, 12), atol=1e-4)


@pytest.mark.parametrize(
    ("cut", "shown", "convolutions"),
    [(16, "input", 2), (8, "input", 1), (16, "sum", 1), (16, "activated", 1)],
)
def test_slices_of_an_activated_convolution_are_convolved_apart(cut, shown, convolutions):
    x, weight, bias = normal(2, 4, 3, 3), normal(48, 4, 1, 1), normal(48)

    def graph(b, x):
        total = b.Conv(x, weight, bias)
        activated = b.Mul(total, b.Sigmoid(b.Mul(total, 1.5)))
        parts = b.slice(activated, 1, 0, cut), b.slice(activated, 1, cut)
        return [*parts, {"input": x, "sum": total, "activated": activated}[shown]]

    model = build(graph, x, target="cpu", flexible=[2])
    assert model.ops["Conv"] == convolutions
    total = np.einsum("nchw,oc->nohw", x, weight[:, :, 0, 0]) + bias[:, None, None]
    got = np.concatenate(model(x)[:2], 1)
    np.testing.assert_allclose(got, total / (1 + np.exp(-1.5 * total)), atol=1e-5)


def test_slices_of_a_sum_with_another_tensor_stay_slices():
    x, weight = normal(1, 32, 3, 3), normal(32, 32, 1, 1)

    def graph(b, x):
        return b.slice(b.Add(b.Conv(x, weight), x), 1, 16)

    want = np.einsum("nchw,oc->nohw", x, weight[:, :, 0, 0]) + x
    np.testing.assert_allclose(build(graph, x, target="cpu")(x), want[:, 16:], atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "length", "follows_depthwise", "is_lifted"),
    [(3, 1100, False, True), (3, 64, False, False), (1, 4000, False, False), (1, 64, True, True)],
)
def test_a_short_or_pointwise_convolution_stays_1d_unless_it_follows_a_2d_one(
    kernel, length, follows_depthwise, is_lifted
):
    def graph(b, x):
        x = b.Relu(b.Conv(x, normal(16, 1, 3), group=16)) if follows_depthwise else x
        return b.Conv(x, normal(16, 16, kernel))

    x = normal(1, 16, length)
    model = build(graph, x, target="cpu")
    ranks = {len(t.dims) for t in model.compiled.model.graph.initializer if len(t.dims) > 2}
    assert ranks == {4 if is_lifted else 3}
    np.testing.assert_allclose(model(x), build(graph, x, optimize=False)(x), atol=1e-4)


@pytest.mark.parametrize("miss", [None, "fp16", "the weight is an input", "few positions"])
def test_only_a_constant_fp32_filter_over_enough_positions_runs_in_two_dimensions(miss):
    dtype = np.float16 if miss == "fp16" else np.float32
    x, w = (
        whole(1, 16, 7 if miss == "few positions" else 8, dtype=dtype),
        whole(16, 1, 1, dtype=dtype),
    )

    def graph(b, x, given):
        return b.Conv(x, given if miss == "the weight is an input" else w, group=16)

    check_rules([nchwc.convolve_in_two_dimensions], graph, [x, w], x * w[:, 0], fires=not miss)


@pytest.mark.parametrize(
    ("count", "channels", "axis", "dtype", "is_shown"),
    [
        (2, 16, 2, np.float32, False),
        (2, 16, 1, np.float16, False),
        (5, 16, 1, np.float32, False),
        (2, 8, 1, np.float32, False),
        (2, 16, 1, np.float32, True),
    ],
)
def test_other_joins_are_convolved_whole(count, channels, axis, dtype, is_shown):
    parts = [whole(1, channels, 2, 2, seed=seed, dtype=dtype) for seed in range(count)]
    joined = np.concatenate(parts, axis)
    w = whole(3, joined.shape[1], 1, 1, dtype=dtype)

    def graph(b, *parts):
        joined = b.concat(parts, axis)
        return [b.Conv(joined, w), joined if is_shown else parts[0]]

    expected = [convolved(joined, w), joined if is_shown else parts[0]]
    check_rules([nchwc.convolve_parts_apart], graph, parts, expected)


X, W = whole(32, 2, 1, 1), whole(32, 2, 1, 1, seed=1)
Y = convolved(X, W)


@cases(
    {
        "fp16": (lambda b, x: b.Conv(b.cast(x, np.dtype(np.float16)), np.float16(W)), Y),
        "groups": (lambda b, x: b.Conv(x, W[:, :1], group=2), X.repeat(16, 1) * W[:, 0]),
        "two convolutions": (lambda b, x: b.Add(b.Conv(x, W), b.Conv(x, 2 * W)), 3 * Y),
        "a new leading axis": (
            lambda b, x: b.Mul(b.Conv(x, W), np.full([1] * 5, 2, np.float32)),
            2 * Y[None],
        ),
        "a long activation": (
            lambda b, x: b.Relu(b.Add(b.Relu(b.Add(b.Conv(x, W), 1.0)), -2.0)),
            (Y - 1).clip(0),
        ),
    }
)
def test_other_results_are_sliced_after_the_convolution(case):
    graph, expected = case
    check_rules(
        [nchwc.convolve_slices_apart],
        lambda b, x: b.slice(graph(b, x), 1, 16),
        [X],
        expected[:, 16:],
    )
