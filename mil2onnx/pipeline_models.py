"""Joins the stages of a pipeline into one function. A stage reads earlier outputs by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from irsource.errors import DAMAGED, SourceError, suggest
from irsource.frontend import Port
from mil2onnx.model import Function, Model, Request
from mil2onnx.program import (
    NEWEST_OPSET,
    Argument,
    Block,
    Constant,
    Ref,
    Statement,
    TensorType,
    Variable,
)
from mil2onnx.traversal import Names, resolve_names, top_level, variables


def read_stages(
    count: int,
    read: Callable[[int, Request], Model],
    request: Request,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Function:
    """Read the stages of a pipeline and join them into one function.

    Where `--outputs` names the results of one stage, the later ones are not read.
    """
    asked = request.outputs if outputs and set(outputs).isdisjoint(request.outputs) else ()
    request, stages = replace(request, outputs=asked, partial=False), []
    for index in range(count):
        model = read(index, replace(request, is_followed=request.is_followed or index < count - 1))
        stages.append(model.functions[model.choose()])
        given, defined = stages[-1].given, top_level(stages[-1].body)
        if asked and given.keys() >= set(asked):
            return join_stages(stages, inputs, asked)
        types = {name: defined[value].type for name, value in given.items() if value in defined}
        fed = {n: t.shape for n, t in types.items() if isinstance(t, TensorType) and t.shape}
        keys = {**request.keys, **stages[-1].keys}
        request = replace(request, fed={**request.fed, **fed}, keys=keys)
    return join_stages(stages, inputs, outputs)


def join_stages(
    stages: Sequence[Function], inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> Function:
    """Join the functions of the stages into one.

    `inputs` gives the order of the inputs. `outputs` defaults to those of the last stage.
    """
    if not stages:
        raise SourceError("the pipeline has no stages", hint=DAMAGED)
    stages = [replace(stage, body=resolve_names(stage.body)) for stage in stages]
    joiner = _Joiner(stages)
    for index, stage in enumerate(stages):
        joiner.add(index, stage)
    results, names = [], tuple(outputs or stages[-1].given)
    for name in names:
        if name not in joiner.features:
            hint = suggest(name, joiner.features, "outputs of its stages")
            raise SourceError(f"no stage of the pipeline gives its output `{name}`", hint=hint)
        results.append(Ref(joiner.features[name].name, joiner.features[name].span))
    order = {name: position for position, name in enumerate(inputs)}
    parameters = sorted(joiner.parameters, key=lambda found: order.get(found.name, len(order)))
    return Function(
        Block(tuple(parameters), tuple(joiner.statements), tuple(results)),
        joiner.ports,
        {name: text for stage in stages for name, text in stage.output_descriptions.items()},
        next((stage.labels for stage in reversed(stages) if stage.labels), ()),
        model_type="pipeline",
        stripped=any(stage.stripped for stage in stages),
        output_colors={name: c for stage in stages for name, c in stage.output_colors.items()},
        keys={name: keys for stage in stages for name, keys in stage.keys.items()},
        output_names=names,
    )


class _Joiner:
    """Appends stages to one function, renaming the values that clash.

    A name that several stages define stays with the pipeline's input, or its last output.
    """

    def __init__(self, stages: Sequence[Function]) -> None:
        self._definitions = Counter(found.name for s in stages for found in variables(s.body))
        self._names = Names(self._definitions)
        self._last_stage = {name: index for index, s in enumerate(stages) for name in s.given}
        self.features: dict[str, Variable] = {}
        self.parameters: list[Variable] = []
        self.ports: dict[str, Port] = {}
        self.statements: list[Statement] = []

    def add(self, index: int, stage: Function) -> None:
        fed = {found.name: self._feed(found, stage) for found in stage.body.parameters}
        features = {value: name for name, value in stage.given.items()}

        def rename(name: str, top: bool) -> str:
            if name in fed:
                return fed[name]
            feature = features.get(name, name)
            if self._last_stage.get(feature) == index and feature not in self.ports:
                return feature
            if self._definitions[name] == 1:
                return name
            return self._names.fresh(f"model{index}_{name}")

        body = resolve_names(stage.body, rename)
        self.statements += body.statements
        defined = top_level(body)
        for name, output in zip(stage.given, body.outputs, strict=True):
            self.features[name] = defined[output.name]

    def _feed(self, wanted: Variable, stage: Function) -> str:
        """The name of the value that a stage's input gets. Core ML converts element types."""
        if wanted.name not in self.features:
            self.features[wanted.name] = wanted
            self.parameters.append(wanted)
            self.ports[wanted.name] = stage.ports[wanted.name]
        given = self.features[wanted.name]
        given = self._with_axes_of_one(given, wanted)
        have, want = given.type, wanted.type
        if not (isinstance(have, TensorType) and isinstance(want, TensorType) and _fit(have, want)):
            raise SourceError(
                f"this stage takes `{wanted.name}` as {want}, but the pipeline gives it {have}",
                wanted.span,
                hint="check that the stages come from the same model",
            )
        if not have.element or not want.element or have.element == want.element:
            return given.name
        name = self._names.fresh(f"{wanted.name}_to_{want.element}")
        result = Variable(name, TensorType(want.element), wanted.span)
        dtype = Constant(np.array(want.element), "string")
        cast = Statement(
            "cast",
            (result,),
            {"x": Ref(given.name, wanted.span), "dtype": dtype},
            wanted.span,
            NEWEST_OPSET,
        )
        self.statements.append(cast)
        return name

    def _with_axes_of_one(self, given: Variable, wanted: Variable) -> Variable:
        """Reshape a value whose shape differs from the next stage's only in axes of size 1.

        Networks declare one array with more or fewer axes of size 1 from stage to stage.
        """
        have, want = given.type, wanted.type
        if not (isinstance(have, TensorType) and isinstance(want, TensorType)) or _fit(have, want):
            return given
        sizes = [size for size in have.shape or () if size != 1]
        if sizes != [size for size in want.shape or () if size != 1] or sizes.count(None) > 1:
            return given
        name = self._names.fresh(f"{wanted.name}_reshaped")
        result = Variable(name, TensorType(have.element, want.shape), wanted.span)
        shape = Constant(np.array([size or -1 for size in want.shape or ()], np.int32), "int32")
        arguments: dict[str, Argument] = {"x": Ref(given.name, wanted.span), "shape": shape}
        self.statements.append(
            Statement("reshape", (result,), arguments, wanted.span, NEWEST_OPSET)
        )
        return result


def _fit(have: TensorType, want: TensorType) -> bool:
    if have.element and want.element and (have.element == "string") != (want.element == "string"):
        return False
    if have.shape is None or want.shape is None:
        return True
    return len(have.shape) == len(want.shape) and all(
        None in sizes or sizes[0] == sizes[1] for sizes in zip(have.shape, want.shape, strict=True)
    )
