"""Reads a Relay module, as text or as saved JSON, and its weights into a `Program`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import ReadOptions
from irsource.source import Source
from irsource.text import decoding
from irsource.text.tvm_json import PICKLE, json_start, pickled_module
from irsource.text.unwrap import unwrap
from relay2onnx.cut_inputs import cut_inputs
from relay2onnx.mlf.archive import find_build
from relay2onnx.normalize.inline import Inliner, find_function
from relay2onnx.normalize.legacy_ops import Release
from relay2onnx.normalize.operators import OperatorReader
from relay2onnx.normalize.prune import Pruner
from relay2onnx.normalize.size_limit import check_inlined_size
from relay2onnx.normalize.statements import Emitter
from relay2onnx.normalize.values import Value, tensors
from relay2onnx.outputs import choose_outputs, named_value
from relay2onnx.program import Block, Program
from relay2onnx.repair.digits import warn_of_rounded_scales
from relay2onnx.repair.type_inference import infer_types
from relay2onnx.saved_json.modules import parse_saved
from relay2onnx.text.modules import Module, parse_module
from relay2onnx.weights.constants import Constants
from relay2onnx.weights.files import read_weights
from relay2onnx.weights.parameters import Parameters, parameter_names, restore_names
from relay2onnx.weights.unbound import warn_of_unbound_weights


def read(path: Path, options: ReadOptions, diagnostics: Diagnostics) -> Program:
    is_pickle = _is_pickle(path)
    source = Source(str(path), pickled_module(path)) if is_pickle else _source(path, diagnostics)
    program = read_text(source, options, diagnostics, path)
    if is_pickle and options.weights is None and len(program.inputs) > 1:
        diagnostics.warn(
            "only the module is read from a pickle, so all its parameters are inputs",
            hint="if some are weights, give them with --weights",
        )
    return replace(program, files=(path, *program.files))


def _is_pickle(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:  # Decoding reports a file that is unreadable.
        return bool(PICKLE.match(file.read(64)))
    return False


def _source(path: Path, diagnostics: Diagnostics) -> Source:
    source = Source(str(path), decoding.read_text(path, str(path), diagnostics))
    return unwrap(source) if json_start(source.text) is None else source


def read_text(
    source: Source, options: ReadOptions, diagnostics: Diagnostics, path: Path | None = None
) -> Program:
    """Read one function of a module into a `Program`.

    `source` is Relay text, or the JSON of a saved module. `path` is the file that it is from.
    """
    if (start := json_start(source.text)) is not None:
        module = parse_saved(source, start, diagnostics)
    else:
        module = parse_module(source, options.partial, diagnostics)
    name = _entry(module, options.function)
    function = find_function(module.functions, name)
    check_inlined_size(function, module.functions)
    weights = read_weights(options.weights) if options.weights else {}
    build = find_build(path, options.weights, weights) if path else None
    weights = dict(build.weights) if build else weights
    # Lists need the prelude, which is printed first and takes common names such as `x`.
    # --outputs refers to values by their printed names, so with it those stay.
    if function.uses_lists and not options.outputs:
        restore_names(module, function, weights)
    ports = build.ports(module, function, options.missing_weights) if build else None
    constants = Constants(module.metadata, weights, options)
    true_inputs = None if ports is None else set(ports.values())
    cut = [name.removeprefix("%") for name in options.cut_inputs]
    shapes = {name.removeprefix("%"): shape for name, shape in options.input_shape.items()}
    cut_shapes = {name: shapes.pop(name) for name in cut if name in shapes}
    parameters = Parameters(module, function, weights, shapes, constants, true_inputs, diagnostics)
    parameters.warn_of_unused(module)
    inputs = parameters.inputs

    out = Emitter(function.span)
    operators = OperatorReader(out, module.metadata, Release.of(module), diagnostics)
    inliner = Inliner(module.functions, out, operators, constants.resolve)
    result = inliner.run(function, list(parameters.arguments))
    named: dict[str, Value | SourceError] = {
        **{p.name: a for p, a in zip(function.parameters, parameters.arguments, strict=True)},
        **inliner.named,
    }
    outputs = dict(choose_outputs(result, named, options.outputs, inliner.prelude, function.span))
    if not outputs:
        raise SourceError(f"`@{name}` returns no tensor", function.span)

    whole = Block(tuple(out.statements), tuple(outputs.values()))
    if build and constants.has_absent:
        if ports is not None and not isinstance(result, SourceError):
            results = tensors(result, function.span)
            whole = build.bind(whole, results, ports, bool(options.outputs or cut))
        constants.explanation = build.explain()
    constants.find_uses(whole)
    if cut:
        values = {name: named_value(f"%{name}", named, "--cut-inputs") for name in cut}
        whole = cut_inputs(whole, values, inputs, cut_shapes, diagnostics)
    pruner = Pruner()
    body = pruner.block(whole)
    if hidden := sorted(live for live in pruner.live if live.startswith("%")):
        raise SourceError(
            f"--outputs needs `{hidden[0]}`, which exists only inside a branch",
            hint="name a value before the `if`, or its result",
        )
    constants.report(pruner.live, diagnostics)
    if idle := [name for name in cut if name not in pruner.live]:
        raise SourceError(f"--cut-inputs: no output needs `{idle[0]}`", hint="leave it out")
    if options.outputs or cut or module.is_cut_off:
        for unused in inputs.keys() - pruner.live:
            del inputs[unused]
    if true_inputs is None:
        unbound = [name for name in parameter_names(function) if name in inputs]
        warn_of_unbound_weights(body, unbound, diagnostics)
    body, type_errors = infer_types(body, inputs, diagnostics)
    if type_errors and options.missing_weights == "error":  # `inspect` never reads this way.
        raise SourceError.of(type_errors)
    return Program(
        function=name,
        functions=tuple(module.functions),
        files=(options.weights,) if options.weights else (),
        inputs=tuple(port for port in inputs.values() if port),
        outputs=tuple(outputs),
        body=body,
        type_errors=type_errors,
        rounded_scale=None if module.is_saved else warn_of_rounded_scales(body, diagnostics),
    )


def _entry(module: Module, chosen: str | None) -> str:
    if chosen is not None:
        return chosen.removeprefix("@")
    if "main" in module.functions or len(module.functions) == 1:
        return "main" if "main" in module.functions else next(iter(module.functions))
    raise SourceError(
        "the module has no `@main`",
        hint=f"choose one with --function; {suggest('', module.functions, 'functions')}",
    )
