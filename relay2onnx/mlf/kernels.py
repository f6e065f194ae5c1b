"""A compiled model as a graph of fused kernels, and the graph executor's JSON for one."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass

from irsource.frontend import StoredWeight
from irsource.weights import Weight


class CannotBind(Exception):
    """The weights cannot be bound with certainty. The message completes "... because"."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """One compiled function, which computes several fused operators.

    `name` lists the fused operators in order, as in `tvmgen_default_fused_nn_dense_add_1`.
    """

    name: str
    inputs: tuple[Kernel | str, ...]
    constants: tuple[StoredWeight, ...]


@dataclass(frozen=True)
class CompiledModel:
    """The kernels of a compiled model, and how they are connected.

    `kernels` is in the order of execution. A string stands for an input of the model.

    `is_linked` means that the constants are flat arrays in C, named as the kernels reach them.
    """

    inputs: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    outputs: tuple[Kernel | str, ...]
    is_linked: bool = False


def read_graph(text: str, weights: Mapping[str, Weight]) -> CompiledModel:
    """Read the graph executor's JSON.

    `relay.build` calls the weights p0, p1 and so on; the other leaves are the inputs.
    """
    try:
        document = json.loads(text)
        nodes: list[Kernel | StoredWeight | str] = []
        for node in document["nodes"]:
            name = str(node["name"])
            if node["op"] == "null":
                nodes.append(StoredWeight(name, weights[name]) if name in weights else name)
                continue
            operands = [nodes[entry[0]] for entry in node["inputs"]]
            inputs = tuple(found for found in operands if not isinstance(found, StoredWeight))
            constants = tuple(found for found in operands if isinstance(found, StoredWeight))
            nodes.append(Kernel(name, inputs, constants))
        outputs = [nodes[entry[0]] for entry in document["heads"]]
    except (LookupError, TypeError, ValueError, RecursionError):
        raise CannotBind("the graph JSON is damaged") from None
    return CompiledModel(
        tuple(node for node in nodes if isinstance(node, str)),
        tuple(node for node in nodes if isinstance(node, Kernel)),
        tuple(node for node in outputs if not isinstance(node, StoredWeight)),
    )
