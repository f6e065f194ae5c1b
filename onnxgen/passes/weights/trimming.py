"""Removes small nodes around MatMulNBits.

In a decoder step the weights flush the caches between nodes, so even a Reshape takes microseconds.
"""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.weights.matmul_nbits import MATMUL_NBITS
from onnxgen.rewriting.rules import rule


@rule("Mul")
def scale_gated_product(b: Builder, node: Node) -> Value | None:
    """Fold the factors of `gate * (x @ W) * factors` into the scales of W."""
    gating, factors = node[0].made_by("Mul"), node[1]
    if gating is None or len(node[0].uses) > 1 or not factors.is_constant:
        return None
    for result, gate in gating.operands[::-1], gating.operands:
        product = result.made_by(MATMUL_NBITS)
        if product is None or len(result.uses) > 1 or factors.dims != result.dims[-1:]:
            continue
        inputs = list(product.inputs)
        inputs[2] = b.Mul(product[2], b.unsqueeze(factors, [1]))
        if product.optional(5):
            inputs[5] = b.Mul(product[5], factors)
        with b.at(product.site):
            (scaled,) = b.append(product.op, inputs, [(result.dtype, result.dims)], product.attrs)
        return b.Mul(gate, scaled)
    return None


@rule("Reshape")
def reshape_before_product(b: Builder, node: Node) -> Value | None:
    """Merge a Reshape after the kernel into the one before it, as it takes any leading axes."""
    product, dims = node[0].made_by(MATMUL_NBITS), node.output.dims
    before = product[0].made_by("Reshape") if product else None
    if product is None or before is None or dims[-1:] != node[0].dims[-1:]:
        return None
    if len(node[0].uses) > 1 or len(product[0].uses) > 1:
        return None
    x = b.reshape(before[0], [*dims[:-1], product.attrs["K"]])
    with b.at(product.site):
        return b.append(product.op, [x, *product.inputs[1:]], [(x.dtype, dims)], product.attrs)[0]
