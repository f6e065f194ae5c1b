"""Makes a model fail on a size that its strides do not divide, in any runtime.

The rebuilt graph is right only for sizes with the source's remainder. ONNX has no assertion, so
such an input is reshaped to a shape that equals its own only if the remainder is the source's.
"""

from __future__ import annotations

from dataclasses import replace

from irsource.dynamic_dims import multiple_text
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Graph, Value


def check_multiples(b: Builder) -> None:
    """Put a check between each input that needs one and its users."""
    with b.inside(Graph()) as checks, b.exact_types():
        for x in b.main.inputs:
            if any(size in b.main.size_multiples for size in x.dims):
                uses = [use for use in x.uses if use[0] is not b.main.sink]
                checked = _checked(b, x)
                for user, index in uses:
                    user.set_input(index, checked)
    b.main.nodes[:0] = checks.nodes


def _checked(b: Builder, x: Value) -> Value:
    rules = [b.main.size_multiples.get(size, (1, 0)) for size in x.dims]
    multiples = [multiple for multiple, _ in rules]
    shape = b.append("Shape", [x], [(I64, [x.rank])], {})[0]
    shifted = b.Add(shape, [-remainder % multiple for multiple, remainder in rules])
    wanted = b.Add(shape, b.Mod(shifted, multiples))
    # The runtime's error quotes the name of the node, which is that of its site.
    demand = ", ".join(
        f"axis {axis} of {x.label} must be {multiple_text(remainder, multiple)}"
        for axis, (multiple, remainder) in enumerate(rules)
        if multiple > 1
    )
    first = next((user.site for user in x.users if user.site), None)
    with b.at(first and replace(first, name=demand)):
        return b.append("Reshape", [x, wanted], [(x.dtype, x.dims)], {})[0]
