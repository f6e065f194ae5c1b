"""The interpreter's operators. Floats arrive as fp32; a bad argument may raise ValueError."""

from functools import partial

from irsource.registry import Registry
from mil2onnx.program import CLASSICAL_OPSET

op = Registry()
classical_op = partial(op, since=CLASSICAL_OPSET)
