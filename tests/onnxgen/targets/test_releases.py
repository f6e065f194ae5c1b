"""The expected releases were found by loading such models in each release from 1.20 on."""

import onnx
import pytest
from onnx.parser import parse_model

from onnxgen.targets.releases import Requirement, requirement_of
from tests.support.front import EXAMPLES, invoke

BYTES = "<uint8[1] c = {1}>"
PORTABLE = ("--target portable",)


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (17, "{ y = Add(x, x) }", ((1, 20), (), (1, 20))),
        (24, "{ y = Add(x, x) }", ((1, 24), ("--opset 21",), (1, 20))),
        (21, BYTES + "{ d = Identity(c) e = Mul(d, d) y = Cast<to=1>(e) }", ((1, 21), (), (1, 21))),
        (21, BYTES + "{ d = Cast<to=1>(c) y = Mul(d, x) }", ((1, 20), (), (1, 20))),
        (23, BYTES + "{ e = Mul(c, c) y = Cast<to=1>(e) }", ((1, 23, 1), ("--opset 21",), (1, 21))),
        (21, BYTES + "{ y = com.microsoft.MatMulNBits<bits=4>(x, c) }", ((1, 20), (), (1, 20))),
        (
            21,
            BYTES + "{ y = com.microsoft.MatMulNBits<bits=8>(x, c) }",
            ((1, 23, 1), PORTABLE, (1, 20)),
        ),
    ],
)
def test_requirements(opset, body, expected):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float[1] x) => (float[1] y) {body}'
    assert requirement_of(onnx.parser.parse_model(text)) == Requirement(*expected)


def test_convert_names_the_release_and_a_flag_that_works(tmp_path):
    words = ["convert", EXAMPLES / "attention.mil", "-o", tmp_path / "m.onnx"]
    assert "Runtime 1.23.1 or later; for 1.20, convert with --opset 21\n" in invoke(*words).out
    assert "ONNX Runtime 1.32 or later\n" in invoke(*words, "--target", "cuda").out
    assert "ONNX Runtime 1.20 or later\n" in invoke(*words, "--opset", 21).out


@pytest.mark.parametrize(("opset", "release"), [(21, (1, 20)), (23, (1, 24))])
def test_quantize_linear_needs_a_later_release_at_opset_23(opset, release):
    model = parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]>'
        "g (float[2] x, float s) => (uint8[2] y) { y = QuantizeLinear(x, s) }"
    )
    assert requirement_of(model).release == release
