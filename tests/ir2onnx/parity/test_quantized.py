"""Verifying networks that the source has quantized."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ir2onnx
from tests.support.quantized import codes
from tests.support.relay_programs import program_text

X, Y = codes(np.int8, 4000), codes(np.int8, 4000, seed=1)


def written(folder, body, **inputs):
    path = folder / "model.relay"
    path.write_text(program_text(body, **inputs), encoding="utf-8")
    return path


def test_an_integer_kernel_may_be_off_by_one_but_not_scaled(tmp_path):
    source = written(tmp_path, "qnn.add(%x, %y, 0.3f, 2, 0.4f, 9, 0.7f, 1)", x=X, y=Y)
    path, inputs = tmp_path / "model.onnx", {"x": X, "y": Y}
    ir2onnx.convert(source, path, quantize="int8")
    report = ir2onnx.verify(source, path, inputs=inputs)
    assert report.ok
    assert report.to_dict()["runs"][0]["outputs"][0]["max_abs_error"] == 1

    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and numpy_helper.to_array(tensor) < 1:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.05, tensor.name)
            )
    onnx.save(model, path)
    assert not ir2onnx.verify(source, path, inputs=inputs).ok


@pytest.mark.parametrize(("scale", "blame"), [(0.0123456499, "source"), (0.02, "expected")])
@pytest.mark.filterwarnings("ignore:.*6 digits")
def test_six_printed_digits_are_blamed_for_what_they_can_cause(tmp_path, scale, blame):
    x = codes(np.int32, 20000, limit=1000000)
    body = 'qnn.requantize(%x, 0.0123456f, 0, 100f, 0, out_dtype="int8")'
    recorded = np.clip(np.floor(x * (scale / 100) + 0.5), -128, 127).astype(np.int8)
    source = written(tmp_path, body, x=x)
    report = ir2onnx.verify(source, inputs={"x": x}, expected={"output_0": recorded})
    assert report.to_dict()["divergence"]["blame"] == blame
