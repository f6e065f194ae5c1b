"""The Core ML frontend, as `ir2onnx` sees it."""

from irsource.frontend import StoredWeight
from mil2onnx.program import Program
from mil2onnx.read import read
from onnxgen.frontend import Frontend, Interpreter, Lowering


def _lowering() -> Lowering[Program]:
    from mil2onnx import lower

    return lower


def _interpreter() -> Interpreter[Program]:
    from mil2onnx import reference

    return reference


def _exported_weights(program: Program, with_parts: bool) -> list[StoredWeight]:
    from mil2onnx.weights.export import exported_weights

    return exported_weights(program, with_parts)


FRONTEND = Frontend(read, _lowering, _interpreter, _exported_weights)
