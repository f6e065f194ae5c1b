"""From a lowered graph to an ONNX model, with a record of what was done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from irsource.gc_tuning import rare_collections
from irsource.split_states import SplitState
from onnxgen.building.builder import Builder
from onnxgen.calibration.calibrator import Accuracy, Calibrator
from onnxgen.calibration.samples import Samples
from onnxgen.ir.graph import Node, Value
from onnxgen.options import CompileOptions, Precision
from onnxgen.output.export import Export, export
from onnxgen.passes.integer.stage import FUSION
from onnxgen.passes.precision.int8_planning import BalancedScores
from onnxgen.passes.states.parts import Ports
from onnxgen.passes.weights.report import Gain, LoadMemory, Packing, load_memory
from onnxgen.pipeline import Compilation, backend_of, run_stages
from onnxgen.rewriting.driver import Decision, Rewrite, Rewriter
from onnxgen.semantics.operators import FUSIONS, without_domain
from onnxgen.targets.backend import Backend


@dataclass(frozen=True)
class Compiled(Export):
    """An exported model, and what the passes did to it.

    `fusions` counts the fused operators in it by kind. `decisions` is for --explain, and
    `rewrites` lists what the optimizer did, in the order that `rewrite_limit` counts. `gains` are
    what other options could improve. `int8_growth` is None unless int8 changed some weights.
    """

    opset: int
    fusions: dict[str, int]
    decisions: list[Decision]
    rewrites: list[Rewrite]
    split_states: list[SplitState]
    packing: Packing
    memory: LoadMemory
    gains: set[Gain]
    int8_growth: float | None
    precision: Precision
    backend: Backend
    accuracy: Accuracy | None
    label_indices: dict[str, tuple[str, ...]]


def _fusion_of(node: Node) -> str | None:
    is_int8_attention = node.op == "Scan" and isinstance(node.calibration, BalancedScores)
    return "attention" if is_int8_attention else FUSIONS.get(without_domain(node.op))


@rare_collections()
def compile_graph(
    b: Builder,
    outputs: Mapping[str, Value],
    options: CompileOptions,
    samples: Samples | None = None,
) -> Compiled:
    """Compile the builder's graph, which is consumed. Warnings go to its diagnostics.

    `samples` are those of `options.calibrate`, which the caller has read.
    """
    graph = b.main
    graph.set_outputs(list(outputs.values()))
    graph.remove_dead_nodes()
    rewriter = Rewriter(b, options.rewrite_limit)
    ports = Ports(graph, list(outputs))
    done = Compilation(rewriter, options, backend_of(options), ports)
    is_lossy = done.quantizes or done.precision == "fp16"
    done.calibrator = calibrator = Calibrator(done, samples) if samples and is_lossy else None
    run_stages(done)
    states = ports.finish()
    exported = export(graph, ports.output_names, done.opset)
    # Fused operators with exact types are the fallbacks of others, which are counted already.
    kinds = (_fusion_of(node) for node in graph.walk() if not node.exact_types)
    counts = Counter(kind for kind in kinds if kind) + Counter({FUSION: done.integers.layers})
    fusions = dict(sorted(counts.items()))
    return Compiled(
        exported.model,
        exported.weights,
        done.opset,
        fusions,
        rewriter.decisions,
        rewriter.rewrites,
        states,
        done.packing,
        load_memory(graph),
        done.gains,
        done.int8_growth,
        done.precision,
        done.backend,
        calibrator.accuracy if calibrator else None,
        done.label_indices,
    )
