"""Resolves `meta[relay.Constant][N]`: from the weight file, the metadata section, or a stand-in."""

from __future__ import annotations

from functools import partial

from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError, located
from irsource.frontend import Port, ReadOptions, StoredWeight
from irsource.source import Span
from irsource.weights import Weight
from relay2onnx.program import Block, TensorType, Untyped
from relay2onnx.text.metadata import Metadata
from relay2onnx.text.syntax import Meta, Type
from relay2onnx.weights.roles import Use, stand_in, uses_of_constants

_HINT = (
    "look for a copy of the text that ends in `#[metadata]`, supply constant N as `arr_N` with "
    "--weights, or pass --missing-weights random or --missing-weights inputs"
)


class Constants:
    """Resolves the constants of one module.

    An absent one is `Untyped` at first. If it is made an input, it is added to `inputs`.
    """

    def __init__(
        self,
        metadata: Metadata | None,
        supplied: dict[str, Weight],
        options: ReadOptions,
    ) -> None:
        self._metadata = metadata
        self._supplied = supplied
        self._missing = options.missing_weights
        self._file = options.weights
        self.inputs: dict[str, Port | None] = {}
        self._stored: dict[int, StoredWeight] = {}
        self._absent: dict[str, Untyped] = {}
        self._order: dict[str, int] = {}
        self._uses: dict[str, Use] = {}
        # Why they are absent, and the next step.
        self.explanation = "as the text has no metadata section", _HINT

    def resolve(self, reference: Meta) -> StoredWeight | Untyped:
        if reference.kind != "relay.Constant":
            raise SourceError(f"`meta[{reference.kind}]` is not a constant tensor", reference.span)
        index, name = reference.index, f"arr_{reference.index}"
        if index not in self._stored:
            weight = self._supplied.get(name)
            if weight is None and self._metadata:
                weight = self._metadata.constant(reference)
            if weight is None:
                return self.absent(name, reference.span, reference.type, index)
            self._stored[index] = StoredWeight(name, weight)
        with located(reference.span):
            self.check_weight(name, self._stored[index].weight, reference.type)
        return self._stored[index]

    def check_weight(self, name: str, weight: Weight, declared: Type | None) -> None:
        """Refuse a stored tensor that does not have the type that the text declares for it."""
        found = TensorType(weight.dtype, weight.shape)
        if declared is None or (isinstance(declared, TensorType) and declared.admits(found)):
            return
        weights = f"the weights in {self._file.name}" if self._file else "these weights"
        raise SourceError(
            f"`{name}` is declared as {declared}, but the weight for it is {found}",
            hint=f"{weights} belong to another model, or to another stage of this one",
        )

    def absent(self, name: str, span: Span, declared: Type | None, order: int = -1) -> Untyped:
        """A constant, or a parameter that is known to be a weight, that no file supplies."""
        if name not in self._absent:
            if self._missing == "inputs" and name in self.inputs:
                raise SourceError(f"a parameter is already called `{name}`", span)
            create = partial(self._stand_in, name, span)
            is_input = self._missing == "inputs"
            self._absent[name] = Untyped(name, span, create, any_shape_fits=not is_input)
            self._order[name] = order
        absent = self._absent[name]
        if isinstance(declared, TensorType) and None not in declared.shape:
            absent.declared = declared
        return absent

    @property
    def has_absent(self) -> bool:
        return bool(self._absent)

    def find_uses(self, block: Block) -> None:
        if self._absent and self._missing == "random":
            self._uses = uses_of_constants(block, self.inputs)

    def _stand_in(self, name: str, span: Span, found: TensorType) -> str | StoredWeight:
        if self._missing == "inputs":
            self.inputs[name] = Port(name, found.dtype, found.shape, "weight")
            return name
        if self._missing == "random":
            with located(span):
                return StoredWeight(name, stand_in(name, found, self._uses.get(name, Use("bias"))))

        def load() -> Array:
            raise SourceError(f"the constant `{name}` is absent", span, hint=self.explanation[1])

        shape = tuple(size or 0 for size in found.shape)
        return StoredWeight(name, Weight(found.dtype, shape, load, state="absent"))

    def report(self, live: set[str], diagnostics: Diagnostics) -> None:
        """Refuse, or warn of, the absent constants among `live`, and put them in order."""
        names = sorted(self._absent, key=self._order.__getitem__)
        absent = [self._absent[name] for name in names if name in live]
        if not absent or self._missing == "keep":
            return
        first = min(absent, key=lambda found: found.span.start).span
        subject = f"{len(absent)} constants are" if len(absent) > 1 else "this constant is"
        reason, hint = self.explanation
        message = f"{subject} absent, {reason}"
        if self._missing == "error":
            raise SourceError(message, first, hint=hint)
        if self._missing == "random":
            diagnostics.warn(f"{message}; random values stand in, so results mean nothing", first)
            return
        for found in absent:
            self.inputs[found.name] = self.inputs.pop(found.name, None)
        has_parameters = self._order[absent[0].name] < 0
        outcome = "they become inputs" if has_parameters else "constant N becomes the input `arr_N`"
        diagnostics.warn(f"{message}; {outcome}", first)
