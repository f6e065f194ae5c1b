"""Make a dimension of a graph from the builder dynamic, and run the result."""

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes.driver import DynamicDim, make_dynamic
from tests.support.graphs import Model


def dynamic(function, examples, static=None, options=None, **sizes):
    """`function(b, *inputs)` as a Model, whose `sizes` say what was found.

    `examples` maps input names to arrays. Each keyword is a size, and maps inputs to its axis.
    """
    b = Builder()
    results = function(b, *(b.input(name, x.dtype, x.shape) for name, x in examples.items()))
    results = results if isinstance(results, list | tuple) else [results]
    wanted = []
    for name, axes in sizes.items():
        first, axis = next(iter(axes.items()))
        wanted.append(DynamicDim(name, tuple(axes.items()), examples[first].shape[axis], static))
    outputs, found = make_dynamic(b, {f"y{i}": y for i, y in enumerate(results)}, wanted, {})
    model = Model(b, outputs, **options or {})
    model.sizes = {size.name: size for size in found}
    model.warnings = [warning.message for warning in b.diagnostics.warnings]
    return model


def softmax(x, axis=-1):
    raised = np.exp(x - x.max(axis, keepdims=True))
    return raised / raised.sum(axis, keepdims=True)
