"""Emits ONNX Runtime's MatMulNBits, and joins the products that read one input."""

from __future__ import annotations

from dataclasses import dataclass

from irsource.arrays import DType
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, U8
from onnxgen.ir.graph import CONTRIB, Node, Value
from onnxgen.passes.constant_folding import LARGEST_BYTES
from onnxgen.passes.weights.blocks import Blocks
from onnxgen.passes.weights.matrices import Layer
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import rule

MATMUL_NBITS = f"{CONTRIB}MatMulNBits"
# The `accuracy_level` at which the kernel rounds each block of its input to int8.
INT8_ACTIVATIONS = 4
# Splitting a joined result copies it, which costs more than it saves on this many rows.
MOST_JOINED_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class BlockKernels:
    """What a provider's MatMulNBits and GatherBlockQuantized are good for."""

    # The type to compute in, if the kernel is slow in any other.
    dtype: DType | None
    takes_bias: bool
    # Whether an exact 8-bit product reads its codes directly, rather than expand them at each run.
    is_fast_at_8_bits: bool
    gathers: bool


def block_product(
    b: Builder, layer: Layer, blocks: Blocks, kernels: BlockKernels, int8_activations: bool
) -> Value:
    dtype = kernels.dtype or layer.x.dtype
    x = b.concat([b.cast(layer.x, dtype)] * blocks.planes, -1)
    x = blocks.basis.prepare(b, x) if blocks.basis else x
    (outputs, count, _), bias = blocks.codes.shape, layer.bias and b.cast(layer.bias, dtype)
    is_inside = bias and kernels.takes_bias and bias.is_constant and bias.dims == (outputs,)
    inputs = [x, blocks.codes, blocks.per_block(b, b.cast(blocks.scales, dtype))]
    attrs = {"K": count * blocks.size, "bits": blocks.bits, "block_size": blocks.size}
    zero_points = blocks.zero_points
    if int8_activations:
        attrs["accuracy_level"] = INT8_ACTIVATIONS
        if blocks.bits == 4 and zero_points is None:
            # Without zero points, ARM64 takes a kernel that quantizes a whole row of the input
            # with one scale, at nine times the error. These are the default ones, two to a byte.
            zero_points = b.full([outputs, (count + 1) // 2], 0x88, U8)
    y = _product(b, [*inputs, zero_points, None, bias if is_inside else None], attrs)
    if blocks.zero_points is None and (shifts := blocks.shifts(b)):
        # The kernel takes fractional offsets too, but is then ten times slower.
        split = b.reshape(b.cast(x, F32), [*x.dims[:-1], count, blocks.size])
        sums = b.reduce("ReduceSum", split, [-1], keepdims=False)
        y = b.cast(b.Add(b.cast(y, F32), b.MatMul(sums, b.swap_last_axes(shifts))), dtype)
    return b.cast(b.Add(y, bias) if bias and not is_inside else y, layer.x.dtype)


def _product(b: Builder, inputs: list[Value | None], attrs: dict[str, int]) -> Value:
    x, codes = inputs[:2]
    assert x is not None and codes is not None
    while inputs[-1] is None:
        inputs.pop()
    outputs = codes.shape[0]
    result = (x.dtype, [*x.dims[:-1], outputs])
    return b.append(MATMUL_NBITS, inputs, [result], attrs | {"N": outputs})[0]


def join_products(rewriter: Rewriter) -> None:
    """Make projections of one input, such as Q, K and V, one product and a Split.

    A decoder step then quantizes the input once, and its threads meet less often.
    """
    main = rewriter.b.main
    products = {node: index for index, node in enumerate(main.nodes) if node.op == MATMUL_NBITS}
    parts: dict[Node, Value] = {}

    @rule(MATMUL_NBITS)
    def join_projections(b: Builder, node: Node) -> Value | None:
        if node in parts or node not in products:
            return parts.get(node)
        group = [user for user in node[0].users if user in products and _are_alike(node, user)]
        group.sort(key=products.__getitem__)
        if len(group) < 2 or sum(member[1].nbytes for member in group) > LARGEST_BYTES:
            return None
        if d.at_least(d.product(node[0].dims[:-1]), MOST_JOINED_ROWS):
            return None
        joined = _product(b, [node[0], *(_joined(b, group, i) for i in range(1, 6))], node.attrs)
        sizes = [member.attrs["N"] for member in group]
        results = b.multi("Split", joined, sizes, outputs=len(group), axis=joined.rank - 1)
        parts.update(zip(group, results, strict=True))
        return parts[node]

    if products:
        # The joined product takes the place of the first, and needs the weights of them all.
        main.nodes.sort(key=lambda node: not node.output.is_constant)
        rewriter.run([join_projections])


def _are_alike(first: Node, second: Node) -> bool:
    has_same_points = (first.optional(3) is None) == (second.optional(3) is None)
    return has_same_points and first.attrs | {"N": 0} == second.attrs | {"N": 0}


def _joined(b: Builder, group: list[Node], index: int) -> Value | None:
    """One input of the joined product. Only a bias can be missing from some of the members."""
    if not any(member.optional(index) for member in group):
        return None
    dtype = group[0].output.dtype
    parts = [member.optional(index) or b.full([member.attrs["N"]], 0, dtype) for member in group]
    narrow = [cast[0] for part in parts if (cast := part.made_by("Cast"))]
    if len(narrow) == len(parts) and len({part.dtype for part in narrow}) == 1:
        return b.cast(b.concat(narrow, 0), dtype)  # This Concat can be stored.
    return b.concat(parts, 0)
