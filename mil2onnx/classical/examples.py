"""Traces what a classical model expects of a feature back to the input that it comes from.

A sample from a normal distribution would reach one leaf of a tree over prices, and be no category.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from irsource.arrays import Array
from irsource.frontend import Keys, Port
from mil2onnx.program import CLASSICAL_OPSET, TREE_MODES, Block, Constant, Ref, Statement
from mil2onnx.traversal import top_level

# By element of a row, values that the model tells apart.
Examples = dict[int, Array]
_UNCHANGED = ("identity", "reshape", "cast", "impute", "normalize")


def with_examples(ports: tuple[Port, ...], body: Block) -> tuple[Port, ...]:
    """Give the inputs of a classical model their `examples` and `categories`."""
    if not any(port.is_feature for port in ports):
        return ports
    shapes = {name: getattr(found.type, "shape", ()) for name, found in top_level(body).items()}
    examples, categories = defaultdict[str, Examples](dict), dict[str, tuple[Keys, bool]]()
    for statement in reversed(body.statements):
        if statement.opset != CLASSICAL_OPSET and statement.op not in ("reshape", "cast"):
            continue
        result, start = statement.results[0].name, 0
        given = {name: x.array for name, x in statement.operands() if isinstance(x, Constant)}
        found = _before(statement, given, examples[result])
        for x in (operand.name for _, operand in statement.operands() if isinstance(operand, Ref)):
            stop = start + math.prod(size or 1 for size in shapes[x] or ())
            own = {
                index - start: values for index, values in found.items() if start <= index < stop
            }
            examples[x] = examples[x] | own if "keys" in given else own | examples[x]
            start = stop
            if "keys" in given:
                has_default = len(given.get("values", ())) > len(given["keys"])
                categories[x] = (
                    tuple(given["keys"].tolist()),
                    bool(given.get("strict", not has_default)),
                )
            elif statement.op in ("identity", "reshape", "impute") and result in categories:
                keys, is_strict = categories[result]
                categories[x] = keys, is_strict and statement.op != "impute"

    def completed(port: Port) -> Port:
        keys, is_strict = categories.get(port.name, ((), False))
        return replace(port, examples=examples[port.name], categories=keys, is_strict=is_strict)

    return tuple(map(completed, ports))


def _before(statement: Statement, given: Mapping[str, Array], after: Examples) -> Examples:
    """The examples for a statement's operands, side by side, from those for its result."""
    if "keys" in given:
        return {0: given["keys"]}
    if statement.op in ("svm_kernel", "neighbor_votes"):
        return dict(enumerate(given["vectors" if "vectors" in given else "samples"].T))
    if statement.op == "tree_ensemble":
        is_usable = (given["modes"] != TREE_MODES.index("leaf")) & (abs(given["thresholds"]) < 1e30)
        order = np.flatnonzero(is_usable)[np.argsort(given["features"][is_usable])]
        features, starts = np.unique(given["features"][order], return_index=True)
        groups = np.split(given["thresholds"][order], starts[1:])
        # A threshold itself, and a value on each side of it.
        return {
            int(feature): np.concatenate([t, t * 0.99 - 0.01, t * 1.01 + 0.01])
            for feature, t in zip(features, groups, strict=False)
        }
    if statement.op == "select_features":
        return {int(given["indices"][index]): values for index, values in after.items()}
    if statement.op == "scale_features":
        shift, scale = given["shift"], np.where(abs(given["scale"]) > 1e-30, given["scale"], 1)
        return {i: v / scale[i % len(scale)] - shift[i % len(shift)] for i, v in after.items()}
    return after if statement.op in (*_UNCHANGED, "concat") else {}
