"""quantize, dequantize and conv_quantized."""

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.mil_programs import check, operator

X = np.float32([[-900, -1.2, 0.3], [0.8, 7.7, 900]])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"scale": 0.5}, np.int8([[-128, -2, 1], [2, 15, 127]])),
        ({"scale": 0.5, "zero_point": np.uint8(9)}, np.uint8([[0, 7, 10], [11, 24, 255]])),
        (
            {"scale": [1.0, 0.5], "zero_point": np.int8([0, -100]), "axis": -2},
            np.int8([[-128, -1, 0], [-98, -85, 127]]),
        ),
    ],
)
def test_quantize(arguments, expected):
    check("quantize", {"input": X}, expected, output_dtype=expected.dtype.name, **arguments)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_dequantize_does_not_wrap_around(dtype):
    arguments = {"scale": dtype([0.5, 2]), "zero_point": np.int8([127, -128]), "axis": 1}
    check("dequantize", {"input": np.int8([[-128, 127]])}, dtype([[-127.5, 510]]), **arguments)


@pytest.mark.parametrize(("axis", "message"), [({}, "`axis` is needed"), ({"axis": 1}, "not fit")])
def test_a_vector_needs_its_axis(axis, message):
    with pytest.raises(SourceError, match=message):
        operator("quantize", {"input": X}, X, scale=[1.0, 2.0], output_dtype="int8", **axis)


def test_conv_quantized():
    inputs, expected = {"x": np.float32([[[1, 2, 3]]])}, np.float32([[[2, 3], [19, 31]]])
    weights = {"weight": np.uint8([[[2, 4]], [[2, 3]]]), "quant_scale": [0.5, 2.0]}
    weights["quant_bias"] = [-1.0, 1.0]
    check("conv_quantized", inputs, expected, quantization_type="linear", **weights)
    with pytest.raises(SourceError, match="no defined meaning"):
        operator("conv_quantized", inputs, expected, quantization_type="lut", **weights)
