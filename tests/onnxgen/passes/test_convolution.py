import numpy as np

from onnxgen.ir.dtypes import F16, F32
from onnxgen.passes import convolution
from tests.support.near_misses import fires, fires_and_agrees, near_misses

STATISTICS = np.linspace(0.5, 2, 16, dtype=np.float32).reshape(4, 4)


@near_misses(
    {"shape": (1, 1, 1, 1, 1)},
    {"shape": (4,)},
    {"shape": (2, 4, 1, 1)},
    {"channels": 1},
    {"combine": lambda b, y, other: b.Mul(y, y)},
    {"combine": lambda b, y, other: b.Sub(other, y)},
    {"other_is_input": True},
    {"weight_is_input": True},
    {"shares_result": True},
    {"shares_weight": True},
    {"dtype": F16},
)
def test_a_scale_folds_into_the_convolution_before(change):
    def graph(
        b,
        shape=(4, 1, 1),
        channels=4,
        combine=lambda b, y, other: b.Mul(y, other),
        other_is_input=False,
        weight_is_input=False,
        shares_result=False,
        shares_weight=False,
        dtype=F32,
    ):
        weight = b.parameter(channels, 2, 1, 1, dtype=dtype, is_input=weight_is_input)
        y = b.Conv(b.example(2, 2, 4, 4, dtype=dtype), b.share(weight, shares_weight))
        other = b.parameter(*shape, dtype=dtype, is_input=other_is_input)
        return combine(b, b.share(y, shares_result), other)

    rule = convolution.fold_into_convolution_before
    assert fires_and_agrees(rule, graph, **change) == (not change)


@near_misses({"group": 4})
def test_a_scale_folds_into_a_transposed_convolution_of_one_group(change):
    def graph(b, group=1):
        y = b.ConvTranspose(b.example(1, 4, 3, 3), b.parameter(4, 4 // group, 2, 2), group=group)
        return b.Mul(y, b.parameter(4, 1, 1))

    rule = convolution.fold_into_convolution_before
    assert fires_and_agrees(rule, graph, **change) == (not change)


def batch_norm(b, x, training):
    outputs = 3 if training else 1
    return b.multi("BatchNormalization", x, *STATISTICS, outputs=outputs, training_mode=training)[0]


@near_misses({"training": True})
def test_only_a_batch_norm_with_stored_statistics_folds(change):
    def norm_last(b, training=None):
        return batch_norm(b, b.Conv(b.example(2, 2, 3, 3), b.parameter(4, 2, 1, 1)), training)

    def norm_first(b, training=None):
        return b.Conv(batch_norm(b, b.example(2, 4, 3, 3), training), b.parameter(2, 4, 1, 1))

    assert fires(convolution.fold_into_convolution_before, norm_last, **change) == (not change)
    assert fires(convolution.fold_into_convolution_after, norm_first, **change) == (not change)


@near_misses(
    {"dtype": F16},
    {"shares_weight": True},
    {"shares_scaled": True},
    {"users": convolution.MOST_USERS + 1},
    {"group": 2},
    {"weight_is_input": True},
    {"batch": ()},
)
def test_a_scale_folds_into_the_convolutions_after(change):
    def graph(
        b,
        dtype=F32,
        shares_weight=False,
        shares_scaled=False,
        users=2,
        group=1,
        weight_is_input=False,
        batch=(1,),
    ):
        x = b.example(*batch, 4, 4, 4, dtype=dtype)
        scaled = b.Mul(x, b.parameter(*(1,) * (not batch), 4, 1, 1, dtype=dtype))
        results = []
        for _ in range(users):
            weight = b.parameter(2, 4 // group, 1, 1, dtype=dtype, is_input=weight_is_input)
            results.append(b.Conv(scaled, b.share(weight, shares_weight), group=group))
        b.share(scaled, shares_scaled)
        return b.concat(results, 1)

    rule = convolution.fold_into_convolution_after
    assert fires_and_agrees(rule, graph, **change) == (not change)


def test_a_batch_norm_of_a_constant_by_a_run_time_scale_does_not_fold():
    def graph(b):
        y = b.BatchNormalization(b.parameter(1, 4, 3, 3), b.example(4), *STATISTICS[1:])
        return b.Conv(y, b.parameter(2, 4, 1, 1))

    assert not fires_and_agrees(convolution.fold_into_convolution_after, graph)


@near_misses(
    {"mode": "reflect"},
    {"auto_pad": "SAME_UPPER"},
    {"pads": [0, 0, 1, 0, 0, 0, 2, -1]},
    {"pads": [0, 1, 1, 0, 0, 0, 2, 1]},
    {"pads": [0, 0, 1, 0, 1, 0, 2, 1]},
    {"axes": [0, 1, 3, 2]},
    {"fill": 1.0},
)
def test_zero_padding_folds_into_a_convolution(change):
    def graph(b, pads=(0, 0, 1, 0, 0, 0, 2, 1), fill=0.0, axes=None, mode=None, auto_pad=None):
        padded = b.Pad(b.example(1, 2, 5, 5), list(pads), fill, axes, mode=mode)
        return b.Conv(padded, b.parameter(3, padded.dims[1], 3, 3), auto_pad=auto_pad)

    # ONNX's reference cannot crop with a Pad.
    check = fires if min(change.get("pads", [0])) < 0 else fires_and_agrees
    assert check(convolution.fold_zero_padding, graph, **change) == (not change)
