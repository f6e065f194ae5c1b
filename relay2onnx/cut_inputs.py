"""Applies `--cut-inputs`: a value that the function computes becomes an input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from irsource.dynamic_dims import Size, shape_to_read
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Port
from relay2onnx.normalize.prune import Pruner
from relay2onnx.program import Block, Call, Statement, TensorType
from relay2onnx.repair.type_inference import result_type


def cut_inputs(
    block: Block,
    values: Mapping[str, object],
    inputs: dict[str, Port | None],
    shapes: Mapping[str, tuple[Size, ...]],
    diagnostics: Diagnostics,
) -> Block:
    """Make each of `values` an input of that name, and add it to `inputs`."""
    defined = {name for statement in block.statements for name in statement.results}
    for name, value in values.items():
        if not isinstance(value, str) or value not in defined or name in inputs:
            raise SourceError(
                f"--cut-inputs: `{name}` is not a tensor that an operator of the function computes",
                hint="name such a value, or one field of a tuple, as in `12.0`",
            )
    names = {value: name for name, value in values.items()}

    def infer(result: str) -> TensorType:
        before = Pruner().block(replace(block, results=(result,)))
        return result_type(before, inputs, diagnostics)

    def cut(statement: Statement) -> Iterator[Statement]:
        types = getattr(statement, "types", None) or [None] * len(statement.results)
        results = tuple(f"{name}#cut" if name in names else name for name in statement.results)
        yield replace(statement, results=results)  # type: ignore[arg-type]
        for result, declared in zip(statement.results, types, strict=False):
            if result and (name := names.get(result)):
                found = declared or infer(result)
                inputs[name] = _port(name, found, shapes.get(name, found.shape))
                yield Call("copy", (name,), {}, (result,), (None,), statement.span)

    return replace(block, statements=tuple(new for old in block.statements for new in cut(old)))


def _port(name: str, found: TensorType, given: tuple[Size, ...]) -> Port:
    if len(given) != len(found.shape):
        raise SourceError(
            f"--input-shape gives `{name}` the rank {len(given)}, but it is a {found}",
            hint="give one size for each axis",
        )
    return Port(name, found.dtype, shape_to_read(found.shape, given))
