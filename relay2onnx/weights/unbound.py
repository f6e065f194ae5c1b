"""Warns of parameters that layers use as weights, but that no weight file binds."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from irsource.errors import Diagnostics
from relay2onnx.program import Block, Call, Operand, While, names_in, value_operands, walk

# These take their data first, and then what was trained. `nn.batch_matmul` is not among them,
# because both its operands are usually data.
_LAYER = re.compile(r"q?nn\.(\w*(conv[123]d|dense)\w*|matmul|bias_add|prelu|\w+_norm)")
_NAMES_SHOWN = 3


def warn_of_unbound_weights(
    body: Block, parameters: Collection[str], diagnostics: Diagnostics
) -> None:
    """Warn once, at the first layer, if any of `parameters` is a weight."""
    layers = _weight_users(body)
    unbound = [name for name in parameters if name in layers]
    if not unbound:
        return
    listed = ", ".join(f"`{name}`" for name in unbound[:_NAMES_SHOWN])
    if len(unbound) > _NAMES_SHOWN:
        listed += f" and {len(unbound) - _NAMES_SHOWN} more"
    if len(unbound) == 1:
        message = f"the weight {listed} has no values, so it stays an input of the model"
    else:
        message = f"the weights {listed} have no values, so they stay inputs of the model"
    diagnostics.warn(
        message,
        layers[unbound[0]].span,
        hint="give the values with --weights, in a .params, .npz or .safetensors file",
    )


def _weight_users(body: Block) -> dict[str, Call]:
    """The first layer whose weight is computed from each value, leaving out the layers' data.

    So `w` in `nn.dense(x, transpose(w))` is a weight, and `x` in `nn.dense(x, x)` is not.
    """
    weights: dict[str, Call] = {}
    data: set[str] = set()

    def inherit(results: Iterable[str | None], operands: Iterable[Operand]) -> None:
        for result in results:
            if result in weights:
                weights.update(dict.fromkeys(names_in(operands), weights[result]))
            if result in data:
                data.update(names_in(operands))

    for statement in reversed(list(walk(body))):
        if isinstance(statement, While):
            for carried, initial in zip(statement.carried, statement.initial, strict=True):
                inherit([carried], [initial])
        elif not isinstance(statement, Call):
            continue
        elif _LAYER.fullmatch(statement.op) and len(statement.operands) > 1:
            data.update(names_in(statement.operands[:1]))
            weights.update(dict.fromkeys(names_in(statement.operands[1:]), statement))
        else:
            inherit(statement.results, value_operands(statement))
    return {name: layer for name, layer in weights.items() if name not in data}
