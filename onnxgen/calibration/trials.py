"""Finishes clones of a graph that is being compiled, so that they can run on samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from irsource.frontend import state_output
from onnxgen.building.builder import Builder
from onnxgen.calibration.samples import Runnable
from onnxgen.ir.cloning import Clone
from onnxgen.ir.graph import Node, Value
from onnxgen.options import CompileOptions
from onnxgen.output.export import export
from onnxgen.passes.states.parts import Ports
from onnxgen.pipeline import Compilation, backend_of, run_stages
from onnxgen.rewriting.driver import Rewriter


def without_loss(options: CompileOptions) -> CompileOptions:
    """The options for the same model in fp32."""
    return replace(options, quantize=None, precision="fp32")


def finished_clone(
    c: Compilation,
    options: CompileOptions,
    in_float: Iterable[Node] = (),
    observed: Sequence[Value] = (),
) -> Runnable:
    """Run the stages that `c` has not started on a clone of its graph.

    The result's outputs are the `observed` values if there are any, and else the model's own
    apart from its states. The nodes `in_float` keep their precision.
    """
    clone, b = Clone(c.b.main), Builder()
    b.main = b.graph = clone.graph
    b.symbols = c.b.symbols.copy(clone.value)
    for node in in_float:
        clone.nodes[node].stays_float = True
    states = [
        replace(state, parts=[replace(part, input=clone.value(part.input)) for part in state.parts])
        for state in c.ports.states
    ]
    extra = [f"~observed~{index}" for index in range(len(observed))]
    ports = Ports(b.main, [*c.ports.output_names, *extra], states)
    b.main.set_outputs([*b.main.outputs, *map(clone.value, observed)])
    trial = replace(
        c,
        rewriter=Rewriter(b),
        options=options,
        backend=backend_of(options),
        ports=ports,
        gains=set(),
        calibrator=None,
        is_trial=True,
    )
    run_stages(trial)
    split = ports.finish()
    carried = {*map(state_output, b.main.states), *(part.output_name for part in ports.parts)}
    outputs = extra or [name for name in ports.output_names if name not in carried]
    exported = export(b.main, ports.output_names, trial.opset)
    return Runnable(exported.model, exported.weights, outputs, split)
