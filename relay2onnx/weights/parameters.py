"""Makes each parameter of the function a weight or an input."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from irsource.dynamic_dims import Size, lost_shape, shape_to_read
from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Port, StoredWeight
from irsource.source import Span
from irsource.weights import Weight
from relay2onnx.program import Operand, TensorType, Untyped
from relay2onnx.text.modules import Module
from relay2onnx.text.syntax import Function, Type
from relay2onnx.weights.constants import Constants
from relay2onnx.weights.names import match_names, unnumbered

_CONSTANT_KEY = re.compile(r"arr_(\d{1,9})")
_NAMES_SHOWN = 5
_RENAMED_HINT = (
    "`relay.build` gave them these names; put its graph JSON beside the weight file, "
    "or give the weights from before the build"
)


def _leaf_names(name: str, declared: Type | None) -> Iterator[str]:
    if isinstance(declared, tuple):
        for index, field in enumerate(declared):
            yield from _leaf_names(f"{name}_{index}", field)
    else:
        yield name


def parameter_names(function: Function) -> list[str]:
    return [leaf for p in function.parameters for leaf in _leaf_names(p.name[1:], p.type)]


def printed_before(module: Module, function: Function) -> set[str]:
    own = {parameter.span for parameter in function.parameters}
    end = max((span.start for span in own), default=0)
    return {v.name[1:] for v in module.variables if v.span.start < end and v.span not in own}


def restore_names(module: Module, function: Function, weights: Mapping[str, Weight]) -> None:
    """Undo the numbers that inputs get because the prelude, printed first, has their names."""
    taken = printed_before(module, function)
    names = {parameter.name[1:] for parameter in function.parameters}
    bound = match_names([parameter.name[1:] for parameter in function.parameters], weights, taken)
    for parameter in function.parameters:
        original = unnumbered(parameter.name[1:], taken)
        if parameter.name[1:] not in bound and original not in names and original not in weights:
            names.add(original)
            parameter.name = f"%{original}"


class Parameters:
    """The parameters of a function, each bound to a weight or made an input.

    `arguments` holds what the function is applied to, and `inputs` those that are no weights.

    If `true_inputs` is given, any other parameter that `weights` lacks is an absent weight.
    """

    def __init__(
        self,
        module: Module,
        function: Function,
        weights: Mapping[str, Weight],
        shapes: Mapping[str, tuple[Size, ...]],
        constants: Constants,
        true_inputs: Collection[str] | None,
        diagnostics: Diagnostics,
    ) -> None:
        parameters, names = function.parameters, parameter_names(function)
        self._constants, self._true_inputs = constants, true_inputs
        self._keys = match_names(names, weights, printed_before(module, function))
        self._weights = weights
        self._shapes = {name.removeprefix("%"): shape for name, shape in shapes.items()}
        self._diagnostics = diagnostics
        self.inputs = constants.inputs
        self.arguments = [self._argument(p.name[1:], p.type, p.span) for p in parameters]
        for name in sorted(self._shapes.keys() - self.inputs.keys()):
            hint = suggest(name, self.inputs, "inputs")
            diagnostics.error(f"--input-shape names `{name}`, which is not an input", hint=hint)
        diagnostics.raise_errors()

    def _argument(self, name: str, declared: Type | None, span: Span) -> Operand:
        if isinstance(declared, tuple):
            return tuple(self._argument(f"{name}_{i}", t, span) for i, t in enumerate(declared))
        with self._diagnostics.collecting(span):
            if name in self._keys:
                weight = self._weights[self._keys[name]]
                self._constants.check_weight(name, weight, declared)
                return StoredWeight(self._keys[name], weight)
            if self._true_inputs is not None and name not in self._true_inputs:
                return self._constants.absent(name, span, declared)
            if name in self.inputs:
                raise SourceError(f"two inputs would be called `{name}`", hint="rename one of them")
            if isinstance(declared, str):
                raise SourceError(
                    f"the parameter `{name}` has the type `{declared}`, which cannot be converted",
                    hint="an input is a tensor of bools, integers or floats, or a tuple of them",
                )
            self.inputs[name] = None
            if declared:
                return self._input(name, span, declared)
            if name in self._shapes:
                shape = lost_shape(self._shapes[name])
                return Untyped(name, span, partial(self._input, name, span), shape=shape)
        return Untyped(name, span, partial(self._input, name, span))

    def _input(self, name: str, span: Span, declared: TensorType) -> str:
        given = self._shapes.get(name, declared.shape)
        if len(given) != len(declared.shape):
            raise SourceError(
                f"--input-shape gives `{name}` the rank {len(given)}, but it is a {declared}",
                span,
                hint="give one size for each axis",
            )
        self.inputs[name] = Port(name, declared.dtype, shape_to_read(declared.shape, given))
        return name

    def warn_of_unused(self, module: Module) -> None:
        """Name the weights that belong neither to a parameter nor to a constant."""
        unused = self._weights.keys() - self._keys.values()
        if module.is_saved:
            unused = {key for key in unused if not _CONSTANT_KEY.fullmatch(key)}
        elif any(map(_CONSTANT_KEY.fullmatch, unused)):
            text = module.span.source.text
            unused -= {f"arr_{n}" for n in re.findall(r"meta\[relay\.Constant\]\[(\d+)", text)}
        if unused:
            listed = ", ".join(f"`{key}`" for key in sorted(unused)[:_NAMES_SHOWN])
            more = f" and {len(unused) - _NAMES_SHOWN} more" if len(unused) > _NAMES_SHOWN else ""
            self._diagnostics.warn(
                f"the weight file holds {listed}{more}, which no parameter matches",
                hint=_RENAMED_HINT
                if "p0" in unused
                else suggest(min(unused), self.inputs, "parameters left as inputs"),
            )
