"""The order of the passes. What differs between targets comes from their `Backend` records."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import FUSED, Node, Value
from onnxgen.ir.printing import format_graph
from onnxgen.options import WORKING_OPSET, CompileOptions, Precision, Target
from onnxgen.passes import (
    activations,
    cleanup,
    constant_folding,
    convolution,
    images,
    linear,
    normalization,
    rotary,
    row_slices,
)
from onnxgen.passes.attention import biases, cross, masks, simplify
from onnxgen.passes.attention.fuse import ATTENTION, fuse_attention
from onnxgen.passes.canonical import CANONICAL, SIMPLIFY
from onnxgen.passes.cse import merge_duplicates
from onnxgen.passes.input_checks import check_multiples
from onnxgen.passes.integer import stage as integer
from onnxgen.passes.precision import fp16_planning, int8_planning, to_fp16, to_fp32
from onnxgen.passes.precision.groups import LayerGroup
from onnxgen.passes.precision.statistics import Statistic
from onnxgen.passes.recurrent import driver as recurrent
from onnxgen.passes.states import split, writes
from onnxgen.passes.states.parts import Ports
from onnxgen.passes.static_int8.lowering import lower_calibrated
from onnxgen.passes.static_int8.planning import plan_convolutions
from onnxgen.passes.weights import report
from onnxgen.passes.weights import stage as weights
from onnxgen.passes.weights.expansion import store_every_constant
from onnxgen.passes.weights.matmul_nbits import BlockKernels
from onnxgen.recipes.trees import TREE_ENSEMBLE
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Rule, withheld
from onnxgen.semantics.compression import COMPRESSED
from onnxgen.semantics.operators import FUSED_OPSET_OPS
from onnxgen.targets import compat, coreml, cpu, cuda, interface, portable, quantization, web
from onnxgen.targets.backend import Backend
from onnxgen.targets.opsets import convert_signatures, decompose_newer_operators
from onnxgen.targets.tree_walk import walk_trees

# Set to `all`, or to names of stages with commas between, to see the graph on stderr.
PRINT_AFTER = "IR2ONNX_PRINT_AFTER"

FUSED_OPSET = 23

BACKENDS: dict[Target, Callable[[CompileOptions, bool], Backend]] = {
    "portable": portable.backend,
    "cpu": cpu.backend,
    "cuda": cuda.backend,
    "coreml": coreml.backend,
    "web": web.backend,
    "compat": compat.backend,
}
LAYERS = [*SIMPLIFY, *linear.RULES, *convolution.RULES, simplify.regroup_heads]


class Calibration(Protocol):
    """What `choose_precision` can ask of the user's samples."""

    def observe(self, wanted: Sequence[tuple[Value, Statistic]]) -> None: ...

    def choose(self, groups: Sequence[LayerGroup]) -> None: ...


@dataclass
class Compilation:
    """What the stages share. `fuse` chooses the attention kernels, and `set_opset` the opset."""

    rewriter: Rewriter
    options: CompileOptions
    backend: Backend
    ports: Ports
    attention_kernels: Sequence[Rule] = ()
    opset: int = WORKING_OPSET
    integers: integer.Selected = field(default_factory=integer.Selected)
    packing: report.Packing = field(default_factory=report.Packing)
    gains: set[report.Gain] = field(default_factory=set)
    int8_growth: float | None = None
    calibrator: Calibration | None = None
    # A trial is a clone that calibration finishes and runs on the CPU, and that is never written.
    is_trial: bool = False
    started_stages: int = 0
    # The outputs that hold the index of a label, where the source has the label.
    label_indices: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.options = replace(
            self.options,
            opset=self.options.opset or self.backend.default_opset,
            expand_weights=self.options.expand_weights or self.backend.has_plain_initializers,
        )

    @property
    def b(self) -> Builder:
        return self.rewriter.b

    @property
    def precision(self) -> Precision:
        return self.options.precision or self.backend.default_precision

    @property
    def block_kernels(self) -> BlockKernels | None:
        return None if self.options.expand_weights else self.backend.block_kernels

    @property
    def quantizes(self) -> bool:
        return _asks_for_int8(self.options) and self.backend.runs_int8

    @property
    def fits_convolutions(self) -> bool:
        """Whether samples will give convolutions their scales. A source's own scales are kept."""
        return self.quantizes and self.calibrator is not None and not self.integers.changed

    def optimize(self, *rounds: Sequence[Rule]) -> None:
        """Run each round of rules to a fixed point, then CSE. --no-optimize skips them."""
        exhausted: set[Rule] = set()  # Rules that cannot fire until the graph changes.
        for index, rules in enumerate(rounds if self.options.optimize else ()):
            if self.rewriter.run(rules, exhausted=exhausted):
                exhausted = set()
            elif index:
                exhausted.update(rules)
                continue
            exhausted = set() if merge_duplicates(self.b) else exhausted | set(rules)

    def require(self, rules: Sequence[Rule]) -> None:
        """Run rules without which the model would not be valid."""
        if rules:
            self.rewriter.run(rules, required=True)


def adapt_interface(c: Compilation) -> None:
    """Give the inputs and outputs the types that the target's users can pass."""
    if c.backend.indexes_labels:
        c.label_indices = interface.index_labels(c.ports)
    if c.backend.has_32_bit_interface:
        interface.use_32_bits(c.b, c.ports)


def widen(c: Compilation) -> None:
    """Turn fp16 arithmetic into fp32, unless the source's types are to be kept."""
    if c.options.io_precision == "fp32":
        to_fp32.widen_interface(c.b)
    if c.precision != "source":
        to_fp32.widen(c.b)
    c.require([cleanup.drop_noop_cast])


def split_states(c: Compilation) -> None:
    """Apply --split-states. Other writes to a state become ONNX operators."""
    if c.options.split_states:
        split.split_states(c.rewriter, c.ports, c.precision)
        c.optimize(CANONICAL)
        writes.mark_cache_writes(c.rewriter, c.ports)
    if c.b.main.states:
        c.require([writes.lower_slice_update])


def canonicalize(c: Compilation) -> None:
    """Drop no-ops, shorten chains of reshapes and transposes, and fold shape arithmetic."""
    c.optimize(CANONICAL)


def fuse_recurrent(c: Compilation) -> None:
    """Turn looped and unrolled cells into LSTM, GRU and RNN operators."""
    if c.options.optimize:
        recurrent.fuse_cells(c.rewriter, c.backend.runs_cell)


def select_integer_kernels(c: Compilation) -> None:
    """With --quantize int8, move what the source has quantized onto integer kernels."""
    if c.quantizes or (c.backend.keeps_layers_quantized and integer.has_layers(c.b.main)):
        c.integers = integer.select_integer_kernels(c.rewriter, float_results=c.quantizes)
    elif c.backend.runs_int8 and integer.would_gain(c.b.main):
        c.gains.add("integer_kernels")


def fuse(c: Compilation) -> None:
    """Find norms, activations, rotary embeddings and attention."""
    obstacle = _fused_opset_obstacle(c)
    backend = c.backend
    kernels = backend.attention_kernels_before_23 if obstacle else backend.attention_kernels
    c.attention_kernels = kernels
    fusions = [*CANONICAL, *activations.RULES, *normalization.RULES]
    for entry in *normalization.RMS_RULES, *rotary.RULES:
        fusions.append(withheld(entry, obstacle) if obstacle else entry)
    if obstacle and not kernels:
        fusions.append(withheld(fuse_attention, obstacle))
    else:
        fusions += [*masks.RULES, fuse_attention, *simplify.RULES]
    # Twice: blocked and channels-last layouts can hide a pattern until their transposes are gone.
    c.optimize(fusions, SIMPLIFY, fusions, SIMPLIFY)


def merge_layers(c: Compilation) -> None:
    """Make each layer one Gemm or Conv, with its bias, scale and batch norm inside.

    Cross attention is regrouped once its projections have that form.
    """
    as_products = weights.convolution_rules(c.block_kernels, c.quantizes, c.fits_convolutions)
    layers = [*LAYERS, *as_products, row_slices.slice_rows_earlier]
    is_fused = bool(c.attention_kernels)
    regroup = cross.regroup_cross_attention if is_fused else cross.regroup_unfused_cross_attention
    # Twice: the slices of a residual's two paths can move on only once CSE has merged them.
    c.optimize(*c.backend.before_layers, layers, layers, [*layers, regroup], [biases.drop_key_bias])


def hoist_products(c: Compilation) -> None:
    """In the remaining cells, compute the products of the inputs for all steps at once."""
    if c.options.optimize:
        recurrent.hoist_products(c.rewriter)


def choose_precision(c: Compilation) -> None:
    """Prepare the layers that will lose precision. With --calibrate, find those that must not."""
    observe = c.calibrator.observe if c.calibrator else None
    groups: list[LayerGroup] = []
    if observe and c.fits_convolutions:
        c.optimize(*c.backend.before_calibration)
        groups += plan_convolutions(c.b.main, observe)
    if c.quantizes:
        attentions = [node for node in c.b.main.nodes if c.backend.runs_int8_scores(node)]
        groups += int8_planning.plan_products(c.b, c.block_kernels, attentions, observe)
    if observe and c.precision == "fp16":
        fp16_planning.keep_out_of_range(c.b, observe)
        groups += fp16_planning.fp16_groups(c.b, groups)
    if c.calibrator:
        c.calibrator.choose(groups)


def quantize_convolutions(c: Compilation) -> None:
    """Give integer kernels to the calibrated convolutions, and to what lies between them."""
    if c.quantizes and (selected := lower_calibrated(c.rewriter)).changed:
        c.integers = selected


def select_kernels(c: Compilation) -> None:
    """Replace pseudo-ops by the target's kernels."""
    c.optimize(*c.backend.before_attention)
    if c.ports.states:
        c.optimize(*c.backend.cache_kernels(c.ports))
        c.require([writes.scatter_into_cache])
    c.require(c.attention_kernels)
    c.require([*c.backend.tree_kernels, walk_trees])


def tune(c: Compilation) -> None:
    """Clean up around the kernels, then apply what only pays on this target."""
    c.optimize([*LAYERS, *images.RULES], *c.backend.tuning)


def fold_constants(c: Compilation) -> None:
    """Store constant results where that does not enlarge the file."""
    c.optimize(constant_folding.RULES)


def narrow(c: Compilation) -> None:
    """Apply --precision fp16."""
    if c.precision == "fp16":
        to_fp16.narrow(c.b, emulated=c.is_trial)


def pack_weights(c: Compilation) -> None:
    """Give compressed weights to packed kernels, apply --quantize, and expand what is left."""
    backend = c.backend
    if not c.quantizes and backend.runs_int8 and not c.options.expand_weights:
        c.gains |= report.possible_gains(c.b.main)
    c.packing, c.int8_growth = weights.lower_weights(
        c.rewriter, c.options, c.block_kernels, c.quantizes, backend.gathers_stored_rows, c.integers
    )


def legalize(c: Compilation) -> None:
    """Fuse for the final types, replace what the provider lacks, and warn of what is left."""
    c.optimize(*c.backend.late_fusions)
    c.require(c.backend.workarounds)
    int8_kernels = [quantization.dequantize_by_kernel] if c.quantizes else []
    c.require([*c.backend.legalization, *int8_kernels, *quantization.EXACT])
    c.backend.after_legalization(c.rewriter)
    c.b.main.remove_dead_nodes()
    _warn_of_fallbacks(c)
    c.backend.warn_of_hazards(c.b)


def check_inputs(c: Compilation) -> None:
    """Make the model fail on a dynamic size that its strides do not divide."""
    check_multiples(c.b)


def set_opset(c: Compilation) -> None:
    """Move from the working opset to the one that is written."""
    holds_fused_ops = any(node.op in FUSED_OPSET_OPS for node in c.b.main.walk())
    c.opset = c.options.opset or (FUSED_OPSET if holds_fused_ops else WORKING_OPSET)
    decompose_newer_operators(c.rewriter, c.opset)
    if c.backend.has_plain_initializers:
        store_every_constant(c.b)
    convert_signatures(c.b.main, c.opset, c.options.opsets)


STAGES = [
    adapt_interface,
    widen,
    split_states,
    canonicalize,
    fuse_recurrent,
    select_integer_kernels,
    fuse,
    merge_layers,
    hoist_products,
    choose_precision,
    quantize_convolutions,
    select_kernels,
    tune,
    fold_constants,
    narrow,
    pack_weights,
    legalize,
    check_inputs,
    set_opset,
]
# The operators that a stage must not leave in the graph, by the starts of their names.
LOWERED_BY = {
    select_kernels: (ATTENTION, writes.CACHE_WRITE, TREE_ENSEMBLE),
    pack_weights: tuple(COMPRESSED),
    legalize: (FUSED,),
}


def backend_of(options: CompileOptions) -> Backend:
    return BACKENDS[options.target](options, _asks_for_int8(options))


def _asks_for_int8(options: CompileOptions) -> bool:
    return options.quantize == "int8"


def run_stages(c: Compilation) -> None:
    """Bring the graph into its final form, by the stages that have not been started."""
    printed = [] if c.is_trial else _printed_stages()

    def finish(name: str) -> None:
        if name in printed:
            print(f"// after {name}\n{format_graph(c.b.main)}", file=sys.stderr)

    finish("lower")
    for stage in STAGES[c.started_stages :]:
        c.started_stages += 1
        stage(c)
        finish(stage.__name__)
        if lowered := LOWERED_BY.get(stage):
            left = {node.op for node in c.b.main.walk() if node.op.startswith(lowered)}
            assert not left, f"the stage {stage.__name__} has left {', '.join(sorted(left))}"


def _printed_stages() -> list[str]:
    known = ["lower", *(stage.__name__ for stage in STAGES)]
    asked = os.environ.get(PRINT_AFTER, "").replace(",", " ").split()
    if unknown := [name for name in asked if name not in (*known, "all")]:
        raise SourceError(
            f"{PRINT_AFTER} names `{unknown[0]}`, which is not a stage",
            hint=f"use `all`, or any of {', '.join(known)}",
        )
    return known if "all" in asked else asked


def _fused_opset_obstacle(c: Compilation) -> str | None:
    """Why the model cannot hold the standard fused operators, if it cannot."""
    if c.backend.lacks_fused_ops:
        return c.backend.lacks_fused_ops
    if c.options.opset is not None:
        return None if c.options.opset >= FUSED_OPSET else f"it needs --opset {FUSED_OPSET}"
    lost = next((node for node in c.b.main.walk() if node.op in c.backend.lost_kernels), None)
    return f"it needs opset {FUSED_OPSET}, where {lost.op} has no kernel" if lost else None


def _warn_of_fallbacks(c: Compilation) -> None:
    by_op: dict[str, list[tuple[Node, str]]] = {}
    for node, reason in c.backend.fallbacks(c.b.main):
        by_op.setdefault(node.op, []).append((node, reason))
    for op, ((first, reason), *others) in by_op.items():
        more = f" ({len(others)} more {op} nodes fall back too)" if others else ""
        c.b.diagnostics.warn(
            f"the {c.backend.provider or c.options.target} provider will leave {op} to the CPU: "
            f"{reason}{more}",
            first.site.span if first.site else None,
        )
