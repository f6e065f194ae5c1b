"""The stage that gives every weight its final form."""

from __future__ import annotations

from onnxgen.options import CompileOptions
from onnxgen.passes import constant_folding, layout, normalization
from onnxgen.passes.cse import merge_duplicates
from onnxgen.passes.integer.stage import Selected
from onnxgen.passes.weights import products, report, trimming
from onnxgen.passes.weights.bit_planes import BitPlanes
from onnxgen.passes.weights.expansion import expand_at_load, store_expanded
from onnxgen.passes.weights.matmul_nbits import BlockKernels, join_products
from onnxgen.passes.weights.oversized import split_oversized_products
from onnxgen.passes.weights.selection import Selection
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Rule


def convolution_rules(kernels: BlockKernels | None, int8: bool, calibrated: bool) -> list[Rule]:
    """The rules that make layers products. They run early, so that their transposes cancel."""
    int8_rules = products.CALIBRATED_RULES if calibrated else products.INT8_RULES
    return [*(products.PACKED_RULES if kernels else ()), *(int8_rules if int8 else ())]


def lower_weights(
    rewriter: Rewriter,
    options: CompileOptions,
    kernels: BlockKernels | None,
    int8: bool,
    keeps_tables: bool,
    integers: Selected,
) -> tuple[report.Packing, float | None]:
    """Return what stays packed, and the factor by which int8 grew the weights, if it was used."""
    b = rewriter.b
    before = report.stored_bytes(b.main) - integers.added_bytes
    # Other runtimes have not been tried on uint16 indices.
    planes = BitPlanes(options.opset, reads_words=kernels is not None)
    selection = Selection(b.main, kernels, int8, planes)
    if options.optimize or int8:
        selection.select_products(rewriter)
        if not options.expand_weights:
            split_oversized_products(rewriter, planes)
        selection.select_lookups(rewriter, keeps_tables and not options.expand_weights)
    stored = selection.blocks.sources | selection.integers.sources
    if stored and options.optimize:
        merge_duplicates(b)
        rewriter.run([trimming.scale_gated_product])
        join_products(rewriter)
        rewriter.run([layout.rejoin_slices, normalization.absorb_into_norm])
        rewriter.run(constant_folding.RULES)
    is_changed = int8 and (stored or integers.changed)
    growth = report.stored_bytes(b.main) / max(before, 1) if is_changed else None
    if options.expand_weights:
        store_expanded(b)
    packing = report.packing(b.main, len(stored | selection.looked_up))
    expand_at_load(rewriter, selection.planes)
    return packing, growth
