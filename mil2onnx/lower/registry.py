"""The table of lowerings. `@op("name", since=17)` registers the meaning from ios17 on."""

from functools import partial

from irsource.registry import Registry
from mil2onnx.program import CLASSICAL_OPSET

op = Registry()
classical_op = partial(op, since=CLASSICAL_OPSET)
