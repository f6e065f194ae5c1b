"""Lowers a graph to the commonest operators, in the forms that other tools read."""

from __future__ import annotations

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, STRING
from onnxgen.ir.graph import Node
from onnxgen.recipes.arithmetic import EXACT_IN_FP32
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.semantics.accessors import conv_attributes
from onnxgen.semantics.evaluation import small_contents
from onnxgen.targets import decompositions, early_opsets, unrolling
from onnxgen.targets.compat import qdq
from onnxgen.targets.decompositions import float_rule


@rule("Clip")
def clip_integers_as_floats(b: Builder, node: Node) -> Outcome:
    """Clip in fp32, which rounds only numbers that lie beyond the bounds."""
    bounds = [small_contents(node.optional(index), 1) for index in (1, 2)]
    if node[0].is_float or qdq.clips_codes(node):
        return None
    if any(bound is None or abs(bound.item()) > EXACT_IN_FP32 for bound in bounds):
        return decompositions.by_comparisons(b, node)
    return decompositions.computed_in(b, node, node[0].dtype, F32)


@float_rule("Clip")
def clip_from_above(b: Builder, node: Node) -> Outcome:
    """Use Min, since onnx2torch cannot skip an input."""
    return b.Min(node[0], node[2]) if node.optional(2) and not node.optional(1) else None


@float_rule("AveragePool")
def convolve_uneven_average(b: Builder, node: Node) -> Outcome:
    """Average by a depthwise Conv where the padding differs between the two ends.

    onnx2torch takes no such pool, and Rockchip's compiler fails on a Pad before a pool.
    """
    x, window, attrs = node[0], conv_attributes(node), node.attrs
    before, after = window.pads[: x.rank - 2], window.pads[x.rank - 2 :]
    if before == after or attrs.get("ceil_mode") or set(window.dilations) != {1}:
        return None
    sizes, counts = ([n for n in y.dims[2:] if isinstance(n, int)] for y in (x, node.output))
    counts_padding = attrs.get("count_include_pad")
    if not counts_padding and len(sizes) < len(before):
        return None
    channels, kernel = x.dims[1], attrs["kernel_shape"]
    if not isinstance(channels, int):
        return None
    weight = b.constant(np.full([channels, 1, *kernel], 1 / np.prod(kernel)), x.dtype)
    y = b.Conv(x, weight, group=channels, pads=window.pads, strides=window.strides)
    y = b.refine(y, node.output.dims)
    if counts_padding:
        return y
    factors = np.ones(())
    axes = zip(sizes, counts, kernel, window.strides, before, strict=True)
    for size, count, taps, stride, pad in axes:
        starts = np.arange(count) * stride - pad
        inside = np.minimum(starts + taps, size) - np.maximum(starts, 0)
        factors = np.multiply.outer(factors, taps / inside)
    return b.Mul(y, b.constant(factors, x.dtype))


def finish(rewriter: Rewriter, int8: bool) -> None:
    """Pair the quantizers, and refuse strings."""
    qdq.pair_quantizers(rewriter)
    if not int8:
        rewriter.run([qdq.add_bias_separately, qdq.transpose_codes], required=True)
    graph = rewriter.b.main
    for node in [*graph.walk(), graph.sink]:
        if any(value.dtype == STRING for value in (*node.operands, *node.outputs)):
            subject = f"{node.site.op} `{node.site.name}`" if node.site else "an output"
            raise SourceError(
                f"{subject} has strings, which --target compat does not write",
                node.site.span if node.site else None,
                hint="use --target portable, or leave that part out with --outputs or --cut-inputs",
            )


RULES: list[Rule] = [
    clip_from_above,
    clip_integers_as_floats,
    convolve_uneven_average,
    decompositions.crop_surplus_padding,
    decompositions.hard_sigmoid,
    decompositions.hard_swish,
    early_opsets.widen_small_integers,
    unrolling.compute_both_branches,
    unrolling.unroll_recurrent_layer,
]
