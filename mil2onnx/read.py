"""Reads a Core ML model, in any of its containers, into the one function that was asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Interface, Port, ReadOptions, state_output
from mil2onnx.classical.examples import with_examples
from mil2onnx.containers.bundles import open_model
from mil2onnx.containers.other_models import refuse_unavailable
from mil2onnx.cut_inputs import cut_inputs, without_unused_inputs
from mil2onnx.input_shapes import apply_input_shapes, narrow_enumerated, port_of, require_shapes
from mil2onnx.model import Function, Model, Request, blank_port
from mil2onnx.program import Block, ListType, Program, Ref, Statement, TensorType
from mil2onnx.repair.declared_shapes import repair_declared_shapes
from mil2onnx.repair.infinite_masks import make_masks_finite
from mil2onnx.repair.masked_fills import make_fills_finite
from mil2onnx.repair.narrow_integers import widen_integers
from mil2onnx.repair.stripped_types import recover
from mil2onnx.traversal import (
    literal_of,
    map_statements,
    producers,
    prune,
    resolve_names,
    top_level,
    used_names,
)
from mil2onnx.weights.bind import bind_weights, blobs_of, is_absent, list_weights
from mil2onnx.weights.missing import absent_as_inputs, absent_as_random


def read(path: Path, options: ReadOptions, diagnostics: Diagnostics) -> Program:
    try:
        model, folder = open_model(path, _request(options, diagnostics))
        name = model.choose(options.function)
        function = model.functions[name]
        body = resolve_names(map_statements(function.body, _without_dictionaries))
        body = repair_declared_shapes(body)
        if options.cut_inputs:
            body = cut_inputs(body, options.cut_inputs)
            ports = {name: blank_port(name) for name in options.cut_inputs} | dict(function.ports)
            function = replace(function, ports=ports)
        body = apply_input_shapes(body, function.ports, options.input_shape, diagnostics)
        body = _cut(body, function, options.outputs, diagnostics)
        refuse_unavailable(body)
        if options.cut_inputs:
            states = [name for name, port in function.ports.items() if port.kind == "state"]
            body = without_unused_inputs(body, options.cut_inputs, states)
        body, weight_files = bind_weights(body, folder, options)
    except OSError as error:
        raise SourceError(
            f"cannot read {error.filename or path}: {error.strerror}",
            hint="check the path and its permissions",
        ) from None
    require_shapes(body, diagnostics, only_warn=options.missing_weights == "keep")
    if function.stripped and not any(is_absent(blob) for _, _, blob in blobs_of(body)):
        body = recover(body, diagnostics)
    body = make_masks_finite(widen_integers(body), diagnostics)
    body = make_fills_finite(body, diagnostics)
    body = _replace_absent(body, options, diagnostics)
    interface = _interface(model, function, body, options)
    files = (*model.files, *weight_files)
    names = model.names or tuple(model.functions)
    model_type = f"Core ML {function.model_type}"
    return Program(name, names, files, interface, body, list_weights(body), model_type)


def _request(options: ReadOptions, diagnostics: Diagnostics) -> Request:
    shapes = {
        name: tuple(size if isinstance(size, int) else None for size in shape)
        for name, shape in options.input_shape.items()
    }
    return Request(
        diagnostics,
        options.partial,
        options.outputs,
        shapes,
        function=options.function,
        batched=options.bulk or "batch" in options.free,
        cut_inputs=options.cut_inputs,
    )


def _without_dictionaries(statement: Statement) -> Statement:
    """Retype a classifier's labels and results as tensors, whatever the source declares."""
    listed = statement.op == "const" and any(
        isinstance(r.type, ListType) for r in statement.results
    )
    if statement.op != "classify" and not listed:
        return statement
    results = tuple(replace(result, type=TensorType()) for result in statement.results)
    return replace(statement, results=results)


def _cut(body: Block, function: Function, names: Sequence[str], diagnostics: Diagnostics) -> Block:
    states = {
        state_output(name): name for name, port in function.ports.items() if port.kind == "state"
    }
    defined = top_level(body)
    if function.cut_off and not names:
        names = _loose_ends(body)
        diagnostics.warn(
            "the text is cut off, so its outputs are the values that nothing uses: "
            + ", ".join(f"`{name}`" for name in names),
            hint="choose others with --outputs",
        )
    problems = Diagnostics()
    for name in names:
        if name not in defined and name not in states:
            hint = suggest(name, [*(output.name for output in body.outputs), *defined], "values")
            problems.error(f"--outputs: there is no value `{name}`", hint=hint)
    chosen = [Ref(name, defined[name].span) for name in names if name in defined]
    outputs = {output.name: output for output in (chosen if names else body.outputs)}
    for name, output in outputs.items():
        if isinstance(defined[name].type, ListType):
            message = f"the output `{name}` is a list, which is not supported"
            problems.error(message, output.span, hint="choose a tensor with --outputs")
    for name in sorted(states.keys() & (outputs.keys() | function.ports.keys())):
        message = f"`{name}` is needed as the name of a state's new value"
        problems.error(message, defined[name].span, hint="rename it in the source")
    if not outputs and not states and not problems.errors:
        problems.error("the function has no outputs", hint="name some with --outputs")
    problems.raise_errors()
    body = prune(replace(body, outputs=tuple(outputs.values())))
    if not names:
        return body
    used = used_names(body) | {states[name] for name in names if name in states}
    return replace(body, parameters=tuple(p for p in body.parameters if p.name in used))


def _loose_ends(body: Block) -> list[str]:
    used = used_names(body)
    computed = {parameter.name for parameter in body.parameters}
    ends = []
    for statement in body.statements:
        if not computed.isdisjoint(statement.uses()):
            computed.update(result.name for result in statement.results)
            ends += [result.name for result in statement.results if result.name not in used]
    return ends


def _replace_absent(body: Block, options: ReadOptions, diagnostics: Diagnostics) -> Block:
    absent = {(blob.path, blob.offset) for _, _, blob in blobs_of(body) if is_absent(blob)}
    if not absent or options.missing_weights == "keep":
        return body
    if options.missing_weights == "inputs":
        return absent_as_inputs(body)
    diagnostics.warn(
        f"{len(absent)} missing weight(s) are replaced by random values, so results mean nothing",
        hint="supply the real ones with --weights",
    )
    return absent_as_random(body)


def _interface(model: Model, function: Function, body: Block, options: ReadOptions) -> Interface:
    ports = narrow_enumerated(function.ports, options.input_shape)
    inputs = tuple(port_of(p, ports.get(p.name) or _weight_port(p.name)) for p in body.parameters)
    inputs = with_examples(inputs, body)
    outputs = [output.name for output in body.outputs]
    outputs += [state_output(port.name) for port in inputs if port.kind == "state"]
    texts = {name: text for name, text in function.output_descriptions.items() if name in outputs}
    labels = _class_labels(function.body) or function.labels
    colors = {name: color for name, color in function.output_colors.items() if name in outputs}
    return Interface(inputs, tuple(outputs), labels, texts, model.about, colors)


def _weight_port(name: str) -> Port:
    return replace(blank_port(name), kind="weight")


def _class_labels(body: Block) -> tuple[str, ...] | tuple[int, ...]:
    defined = producers(body)
    for statement in body.statements:
        if statement.op == "classify":
            classes = literal_of(statement.arguments.get("classes"), defined)
            if classes is not None and classes.dtype.kind in "Ui":
                return tuple(classes.reshape(-1).tolist())
    return ()
