"""The interpreter's operators on values worked out by hand, mostly where MIL is unusual."""

import math

import numpy as np
import pytest

from tests.support.mil_files import compiled, interpret, load, text
from tests.support.mil_programs import literal

ROW = [[[1.0, 2.0, 3.0, 4.0, 5.0]]]
PAIR = [[[[0.0, 1.0]]]]
SQUARE = [[[[1.0, 2.0], [3.0, 4.0]]]]
GRID = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
CHANNELS = np.arange(8).reshape(1, 8, 1, 1).tolist()
TABLE = [[1, 2, 3], [4, 5, 6]]
STEPS = {"x": [[[1.0]], [[2.0]]], "initial_h": [[0.0]], "output_sequence": True}
LINEAR_GATES = {"recurrent_activation": "linear", "activation": "linear"}
SAMPLING = {"padding_value": 9.0, "coordinates_mode": "unnormalized", "align_corners": True}
BOXES = [[[0.0, 0.0, 2.0, 2.0], [0.1, 0.0, 2.0, 2.0], [9.0, 9.0, 2.0, 2.0]]]


def check(folder, op, expected, arguments, opset="ios18"):
    """`expected` is a tuple where there are several results."""
    expected = expected if isinstance(expected, tuple) else (expected,)
    names = [f"y{index}" for index in range(len(expected))]

    def as_text(value):
        return f"({', '.join(map(literal, value))})" if isinstance(value, tuple) else literal(value)

    given = ", ".join(f"{name} = {as_text(value)}" for name, value in arguments.items())
    statement = f"{', '.join(f'tensor {name}' for name in names)} = {op}({given});"
    outputs = interpret(load(compiled(folder, text("", statement, ", ".join(names), opset))))
    for got, wanted in zip(outputs.values(), map(np.array, expected), strict=True):
        assert (got.shape, got.dtype.kind == "f") == (wanted.shape, wanted.dtype.kind == "f")
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


def case(op, expected, opset="ios18", **arguments):
    return pytest.param(op, expected, arguments, opset, id=op)


def resized(mode, expected):
    return case("resize_bilinear", [[[expected]]], x=PAIR, target_size_width=4, sampling_mode=mode)


def sampled(mode, expected):
    points = [[[[-1.0, 0.0], [0.5, 0.5], [3.0, 0.0]]]]
    options = {"sampling_mode": "bilinear", "padding_mode": mode, **SAMPLING}
    return case("resample", [[[expected]]], x=SQUARE, coordinates=points, **options)


# fmt: off
CASES = [
    case("floor_div", [-4, 3], x=[-7, 7], y=2),
    case("real_div", [3], x=[7], y=2),
    case("pow", [8], x=[2], y=3),
    case("inverse", [0.5], x=[1.0], epsilon=1.0),
    case("rsqrt", [0.5], x=[3.0], epsilon=1.0),
    case("threshold", [1.0, 2.0], x=[0.0, 2.0], alpha=1.0),
    case("thresholded_relu", [0.0, 1.0], x=[0.5, 1.0], alpha=1.0),
    case("clamped_relu", [-1.0, 3.0], x=[-2.0, 5.0], alpha=0.5, beta=3.0),
    case("prelu", [[[-1.0], [-2.0]]], x=[[[-2.0], [-1.0]]], alpha=[0.5, 2.0]),
    case("gelu", [0.8413447, 0.0], x=[1.0, -1e4]),
    case("gelu", 0.841192, x=1.0, mode="TANH_APPROXIMATION"),
    case("gelu", 0.8457957, x=1.0, mode="SIGMOID_APPROXIMATION"),
    case("softplus", [math.log(2), 200], x=[0.0, 200.0]),
    case("reduce_log_sum_exp", 500 + math.log(2), x=[500.0, 500.0]),
    case("reduce_mean", [[2], [5]], x=TABLE, axes=[-1], keep_dims=True),
    case("reduce_argmax", [1, 1, 1], x=TABLE, axis=0),
    case("cumsum", [5, 3, 0], x=[1, 2, 3], exclusive=True, reverse=True),
    case("topk", ([3, 3], [0, 2]), x=[3, 1, 3], k=2),
    case("matmul", [[14, 32], [32, 77]], x=TABLE, y=TABLE, transpose_y=True),
    case("einsum", [[[3.0], [6.0]]], values=([[[1.0], [2.0]]], [[[3.0]]]), equation="chw,whr->chr"),
    case("scaled_dot_product_attention", [[[3.0]]], query=[[[0.0]]], key=[[[1.0], [1.0], [1.0]]],
         value=[[[2.0], [4.0], [9.0]]], attn_mask=[[True, True, False]]),
    case("layer_norm", [[[-2.0], [4.0]]], x=[[[1.0], [5.0]]], axes=[1], gamma=[2.0, 3.0],
         beta=[0.0, 1.0], epsilon=0.0),
    case("instance_norm", [[[-1.0, 1.0]]], x=[[[1.0, 5.0]]], epsilon=0.0),
    case("l2_norm", [[[0.6]], [[0.8]]], x=[[[3.0]], [[4.0]]], epsilon=0.0),
    case("local_response_norm", [[[1 / 6], [2 / 6]]], x=[[[1.0], [2.0]]], size=3, alpha=3.0,
         beta=1.0),
    case("conv", [[[3.0, 7.0, 5.0]]], x=ROW, weight=[[[1.0, 1.0]]], strides=[2], pad_type="same"),
    case("conv", [[[1.0, 5.0, 9.0]]], x=ROW, weight=[[[1.0, 1.0]]], strides=[2],
         pad_type="same_lower"),
    case("conv_quantized", [[[7.0]]], x=[[[1.0]]], weight=[[[3.0]]], quantization_type="linear",
         quant_scale=2.0, quant_bias=1.0),
    case("conv_transpose", [[[1.0, 1.0, 3.0, 2.0]]], x=[[[1.0, 2.0]]], weight=[[[1.0, 1.0, 1.0]]],
         strides=[2], pad_type="same"),
    case("conv_transpose", [[[1.0, 0.0, 2.0, 0.0]]], x=[[[1.0, 2.0]]], weight=[[[1.0]]],
         strides=[2], output_shape=[1, 1, 4]),
    case("avg_pool", [[[1.5, 3.5, 2.5]]], x=ROW, kernel_sizes=[2], strides=[2], pad_type="same"),
    case("avg_pool", [[[1.5, 3.5, 5.0]]], x=ROW, kernel_sizes=[2], strides=[2], pad_type="valid",
         ceil_mode=True),
    case("max_pool", [[[1.0, 3.0, 5.0]]], x=ROW, kernel_sizes=[2], strides=[2], pad_type="custom",
         pad=[1, 1], ceil_mode=True),
    case("l2_pool", [[[5.0]]], x=[[[3.0, 4.0]]], kernel_sizes=[2], pad_type="valid"),
    case("reshape", [[[1, 2, 3]], [[4, 5, 6]]], x=TABLE, shape=[2, -1, 0]),
    case("reshape_like", TABLE, x=[1, 2, 3, 4, 5, 6], ref_tensors=(TABLE, TABLE), begins=(0, 1),
         ends=(1, 0), end_masks=(False, True)),
    case("concat", [1, 3, 2, 4], values=([1, 2], [3, 4]), axis=0, interleave=True),
    case("split", ([1], [2, 3]), x=[1, 2, 3], axis=0, split_sizes=[1, 2]),
    case("pad", [[2, 1, 2, 3], [5, 4, 5, 6]], x=TABLE, pad=[1, 0], mode="reflect"),
    case("reverse_sequence", [[2, 1, 3], [6, 5, 4]], x=TABLE, lengths=[2, 3], seq_axis=1),
    case("sliding_windows", [[1, 2], [3, 4]], x=[1, 2, 3, 4, 5], axis=0, size=2, stride=2),
    case("depth_to_space", [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]], x=CHANNELS, block_size=2),
    case("pixel_shuffle", [[[[0, 1], [2, 3]], [[4, 5], [6, 7]]]], x=CHANNELS, upscale_factor=2),
    case("space_to_batch", [[[[1.0], [3.0]]], [[[2.0], [4.0]]]], x=SQUARE, block_shape=[1, 2],
         paddings=[[0, 0], [0, 0]]),
    case("slice_by_index", [6, 5, 4], x=TABLE, begin=[-1, 0], end=[0, 0], stride=[1, -1],
         begin_mask=[False, True], end_mask=[False, True], squeeze_mask=[True, False]),
    case("slice_by_size", [[5, 6]], x=TABLE, begin=[1, 1], size=[1, -1]),
    case("slice_update", [1, 9, 3], x=[1, 2, 3], update=[9], begin=[1], end=[2]),
    case("gather", [[3], [4]], x=TABLE, indices=[[2], [0]], axis=1, batch_dims=1),
    case("gather_nd", [3, 4], x=TABLE, indices=[[2], [0]], batch_dims=1),
    case("scatter", [-4, 2], data=[1, 2], indices=[0, 0], updates=[2, 3], mode="sub"),
    case("scatter_along_axis", [[1, 2, 9], [8, 5, 6]], data=TABLE, indices=[[2], [0]],
         updates=[[9], [8]], axis=1, mode="update"),
    case("one_hot", [[0, 1], [1, 0], [0, 0]], indices=[1, 0], one_hot_vector_size=3, axis=0),
    case("non_zero", [[0, 1], [1, 0]], x=[[0, 7], [7, 0]]),
    case("band_part", [[1, 2, 0], [0, 5, 6]], x=TABLE, lower=0, upper=1),
    case("range_1d", [5, 3], start=5, end=2, step=-2),
    case("quantize", [3, 127], input=[1.1, 99.0], scale=0.5, zero_point=np.int8(1),
         output_dtype="int8"),
    case("constexpr_blockwise_shift_scale", [0.0, 2.0, 3.0, 6.0], data=np.int8([1, 2, 3, 4]),
         scale=[2.0, 3.0], offset=np.int8([1, 2])),
    case("constexpr_lut_to_dense", [6.0, 5.0, 6.0], "ios16", indices=np.uint8([5]), lut=[5.0, 6.0],
         shape=[3]),
    case("constexpr_lut_to_dense", [3.0, 4.0, 5.0, 6.0], indices=np.uint8([1, 0]), vector_axis=0,
         lut=[[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]]),
    case("constexpr_lut_to_sparse", ([0, 1, 1], [6.0, 5.0]), indices_mask=np.uint8([0, 1, 1]),
         indices_nonzero_data=np.uint8([1, 0]), lut=[[[5.0], [6.0]]]),
    case("rnn", ([[[2.0]], [[7.0]]], [[7.0]]), **STEPS, weight_ih=[[1.0]], weight_hh=[[3.0]],
         direction="reverse", activation="linear"),
    case("gru", ([[[2.0]], [[10.0]]], [[10.0]]), **STEPS, **LINEAR_GATES, bias=[0.0, 1.0, 0.0],
         weight_ih=[[2.0], [1.0], [0.0]], weight_hh=[[0.0], [0.875], [0.0]]),
    case("gru", ([[[3.0]], [[18.0]]], [[18.0]]), **STEPS, **LINEAR_GATES, bias=[0.0, 1.0, 0.0],
         weight_ih=[[2.0], [1.0], [0.0]], weight_hh=[[0.0], [1.0], [0.0]], reset_after=True),
    case("lstm", ([[[12.0]], [[60.0]]], [[60.0]], [[10.0]]), **STEPS, **LINEAR_GATES, clip=10.0,
         cell_activation="linear", initial_c=[[0.0]], weight_ih=[[1.0], [2.0], [3.0], [4.0]],
         weight_hh=[[0.0]] * 4),
    resized("DEFAULT", [0, 0.5, 1, 1]),
    resized("UNALIGN_CORNERS", [0, 0.25, 0.75, 1]),
    resized("ALIGN_CORNERS", [0, 1 / 3, 2 / 3, 1]),
    resized("OFFSET_CORNERS", [0.125, 0.375, 0.625, 0.875]),
    case("upsample_nearest_neighbor", [[[[0.0, 0.0, 1.0]]]], x=PAIR, scale_factor_width=1.5),
    case("resize", [[[[0.0, 1.0, 1.0]]]], x=PAIR, shape=[0, 3], resized_dims=2,
         interpolation_mode="NEAREST_NEIGHBOR"),
    case("crop_resize", [[[[7.0, -1.0]]]], x=GRID, boxes=[[1.0, 3.0, 1.0, 4.0]], target_width=2,
         sampling_mode="ALIGN_CORNERS", pad_value=-1.0),
    case("crop_resize", [[[[0.0, 0.5, 1.0, 1.0]]]], x=PAIR, boxes=[[0.0, 0.0, 0.0, 1.0]],
         target_width=4, pad_value=-1.0),
    case("crop_resize", [[[[[7.5]]]]], "ios15", x=GRID,
         roi=np.float32([1, 1, 2, 2]).reshape(1, 1, 4, 1, 1),
         sampling_mode="ALIGN_CORNERS"),
    sampled("constant", [9, 2.5, 9]),
    sampled("border", [1, 2.5, 2]),
    sampled("reflection", [2, 2.5, 2]),
    sampled("symmetric", [1, 2.5, 1]),
    case("affine", [[[[2.0, 1.0], [4.0, 3.0]]]], x=SQUARE, transform_matrix=[[-1.0, 0, 0, 0, 1, 0]],
         output_height=2, output_width=2, sampling_mode="bilinear", padding_mode="constant",
         padding_value=0.0, coordinates_mode="normalized_minus_one_to_one", align_corners=True),
    case("non_maximum_suppression", ([BOXES[0][1:]], [[[0.9], [0.3]]], [[1, 2]], [2]), "ios15",
         boxes=BOXES, scores=[[[0.5], [0.9], [0.3]]], iou_threshold=0.5, score_threshold=0.1,
         max_boxes=2),
]
# fmt: on


@pytest.mark.parametrize(("op", "expected", "arguments", "opset"), CASES)
def test_operator(tmp_path, op, expected, arguments, opset):
    check(tmp_path, op, expected, arguments, opset)
