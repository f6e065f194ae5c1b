"""The stage that gives every weight its final form."""

from __future__ import annotations

from onnxgen.options import CompileOptions
from onnxgen.passes import constant_folding, layout, normalization
from onnxgen.passes.cse import merge_duplicates
from onnxgen.passes.integer.stage import Selected
from onnxgen.passes.weights import products, report, to_int8, trimming
from onnxgen.passes.weights.bit_planes import BitPlanes
from onnxgen.passes.weights.expansion import expand_at_load, store_expanded
from onnxgen.passes.weights.matmul_nbits import BlockKernels, join_products
from onnxgen.passes.weights.selection import Selection
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Rule

# Scales and zero points add a little to any file.
NOTICEABLE_GROWTH = 1.02


def convolution_rules(kernels: BlockKernels | None, int8: bool) -> list[Rule]:
    """The rules that make layers products. They run early, so that their transposes cancel."""
    return [*(products.PACKED_RULES if kernels else ()), *(products.INT8_RULES if int8 else ())]


def lower_weights(
    rewriter: Rewriter,
    options: CompileOptions,
    kernels: BlockKernels | None,
    int8: bool,
    keeps_tables: bool,
    integers: Selected,
) -> report.Packing:
    b = rewriter.b
    before = report.stored_bytes(b.main) - integers.added_bytes
    # Other runtimes have not been tried on uint16 indices.
    planes = BitPlanes(options.opset, reads_words=kernels is not None)
    selection = Selection(b.main, kernels, int8, planes)
    if options.optimize or int8:
        selection.select_products(rewriter)
        selection.select_lookups(rewriter, keeps_tables and not options.expand_weights)
    stored = selection.blocks.sources | selection.integers.sources
    if stored and options.optimize:
        merge_duplicates(b)
        rewriter.run([trimming.scale_gated_product])
        join_products(rewriter)
        rewriter.run([layout.rejoin_slices, normalization.absorb_into_norm])
        rewriter.run(constant_folding.RULES)
    if int8:
        has_products = bool(stored) or integers.changed
        _warn_of_int8(rewriter, has_products, before, has_blocks=kernels is not None)
    if options.expand_weights:
        store_expanded(b)
    packing = report.packing(b.main, len(stored | selection.looked_up))
    expand_at_load(rewriter, selection.planes)
    return packing


def _warn_of_int8(rewriter: Rewriter, has_products: bool, before: int, has_blocks: bool) -> None:
    b = rewriter.b
    if not has_products:
        b.diagnostics.warn(
            "--quantize int8 changed nothing: it applies to matrix products with a constant "
            f"weight of at least {to_int8.LEAST_ELEMENTS} elements, and the model has none"
        )
    elif (after := report.stored_bytes(b.main)) > NOTICEABLE_GROWTH * before:
        b.diagnostics.warn(
            f"--quantize int8 makes the file larger, by {after / before - 1:.0%}: the integer "
            "kernels need 8 bits and a scale for weights that the source stores in less",
            hint="leave the flag out for the smallest file"
            + ("" if has_blocks else "; --target cpu keeps 4-bit blocks as they are"),
        )
