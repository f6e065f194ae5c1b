"""Removes small nodes between a decoder's packed products. Each costs a share of a short step."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.layout import merge_reshapes
from onnxgen.passes.weights.matmul_nbits import MATMUL_NBITS
from onnxgen.passes.weights.trimming import reshape_before_product
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import RESHAPES


@rule("Concat")
def rejoin_split(b: Builder, node: Node) -> Value | None:
    """Replace a Concat of all the parts of a Split, in order, by its input."""
    split = node[0].made_by("Split")
    if split is None or split.outputs != node.operands:
        return None
    is_same_axis = node[0].axis(split.attrs.get("axis", 0)) == node[0].axis(node.attrs["axis"])
    return split[0] if is_same_axis else None


def _with_batch(x: Value) -> Value:
    """The [1, S, C] of which `x` is the [S, C], if there is one."""
    reshape = x.made_by(*RESHAPES)
    return reshape[0] if reshape and x.rank == 2 and reshape[0].dims == (1, *x.dims) else x


@rule(MATMUL_NBITS, "Add", "Gelu", "Mul", "RMSNormalization", "Sigmoid", "Split")
def keep_batch_axis(b: Builder, node: Node) -> list[Value] | None:
    """Compute on [1, S, C] rather than on [S, C].

    GroupQueryAttention needs rank 3, and unlike Gemm the packed product takes it. Once the
    residual stream has rank 3, no layer needs to reshape its projection.
    """
    data = 2 if node.op in ("Add", "Mul") else 1
    inputs = [*map(_with_batch, node.operands[:data]), *node.inputs[data:]]
    if inputs == node.inputs or node.output.rank != 2 or node.output.is_constant:
        return None
    neighbors = [*node.output.users, *(x.node for x in map(_with_batch, node.operands) if x.node)]
    if node.op in ("Add", "RMSNormalization") and all(n.op != MATMUL_NBITS for n in neighbors):
        return None
    attrs = dict(node.attrs)
    if node.op in ("RMSNormalization", "Split"):
        default = 0 if node.op == "Split" else -1
        attrs["axis"] = node[0].axis(attrs.get("axis", default)) - 2
    results = b.append(node.op, inputs, [(x.dtype, (1, *x.dims)) for x in node.outputs], attrs)
    return [b.reshape(new, old.dims) for new, old in zip(results, node.outputs, strict=True)]


ROUNDS = [[rejoin_split], [keep_batch_axis, merge_reshapes], [reshape_before_product]]
