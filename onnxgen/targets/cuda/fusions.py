"""Fusions that pay on a GPU, where each kernel costs a launch and a trip to memory."""

from __future__ import annotations

from collections.abc import Sequence

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32, is_lossless
from onnxgen.ir.graph import CONTRIB, Node, Value
from onnxgen.passes.linear import plain_gemm
from onnxgen.rewriting.rules import rule

SKIP_NORM = f"{CONTRIB}SkipLayerNormalization"


def _without_bias(b: Builder, value: Value) -> tuple[Value, Value | None]:
    """Split off a Gemm's bias. CUDA's Gemm launches an extra kernel to broadcast it."""
    layer = plain_gemm(value)
    if layer is None or not layer.optional(2) or not value.has_one_user:
        return value, None
    with b.at(layer.site):
        return b.Gemm(layer[0], layer[1], **layer.attrs), layer[2]


@rule("Gelu")
def fuse_bias_gelu(b: Builder, node: Node) -> Value | None:
    x, bias = _without_bias(b, node[0])
    if bias is None:
        return None
    op = "FastGelu" if node.attrs.get("approximate") == "tanh" else "BiasGelu"
    return b.append(f"{CONTRIB}{op}", [x, bias], [(x.dtype, x.dims)], {})[0]


def _parameters(values: Sequence[Value | None]) -> list[Value]:
    """Scale and offset as they are stored, before any widening."""
    return [
        cast[0]
        if (cast := value.made_by("Cast")) and is_lossless(cast[0].dtype, value.dtype)
        else value
        for value in filter(None, values)
    ]


@rule("Add")
def fuse_skip_norm(b: Builder, node: Node) -> Value | None:
    """Replace the Add by a kernel that also outputs its norm, which `take_skip_norm` then uses."""
    total = node.output
    norm = next((user for user in total.users if user.op == "LayerNormalization"), None)
    if norm is None or norm.exact_types or norm[0] is not total or len(norm.outputs) > 1:
        return None
    if total.rank not in (2, 3) or any(operand.dims != total.dims for operand in node.operands):
        return None
    if total.dtype not in (F16, F32):
        return None
    parameters = _parameters(norm.operands[1:])
    if total.axis(norm.attrs.get("axis", -1)) != total.rank - 1 or node[0] is node[1]:
        return None
    # The kernel takes the Add's position, so the norm's parameters must be defined before it.
    if not all((p.weight or p in b.main.inputs) and p.dims == total.dims[-1:] for p in parameters):
        return None
    branch, skip = node.operands if plain_gemm(node[0]) else node.operands[::-1]
    branch, bias = _without_bias(b, branch)
    gamma, beta = (*(b.cast(p, total.dtype) for p in parameters), None)[:2]
    inputs = [branch, skip, gamma, beta, bias]
    while inputs[-1] is None:
        inputs.pop()
    statistics = (F32, [*total.dims[:-1], 1])
    types = [(total.dtype, total.dims), statistics, statistics, (total.dtype, total.dims)]
    attrs = {"epsilon": float(norm.attrs.get("epsilon", 1e-5))}
    with b.at(norm.site):
        return b.append(SKIP_NORM, inputs, types, attrs)[3]


@rule("LayerNormalization")
def take_skip_norm(b: Builder, node: Node) -> Value | None:
    fused = node[0].made_by(SKIP_NORM)
    if fused is None or node[0] is not fused.outputs[3] or len(node.outputs) > 1:
        return None
    same_parameters = _parameters(fused.inputs[2:4]) == _parameters(node.inputs[1:])
    same_epsilon = fused.attrs["epsilon"] == node.attrs.get("epsilon", 1e-5)
    is_last_axis = node[0].axis(node.attrs.get("axis", -1)) == node[0].rank - 1
    return fused.output if same_parameters and same_epsilon and is_last_axis else None


RULES = [fuse_bias_gelu, fuse_skip_norm, take_skip_norm]
