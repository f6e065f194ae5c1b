"""Tests of one rule: a graph that it matches, and near misses that each change one thing.

The graph is a function `graph(b, **change)` whose defaults match. The expected values come from
ONNX's reference implementation in NumPy, which runs the graph before any rule has seen it.
"""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32, F64
from onnxgen.ir.protos import lone_node
from onnxgen.options import WORKING_OPSET
from onnxgen.rewriting.driver import Rewriter
from tests.support.graphs import Model, normal

TOLERANCES = {F16: 1e-2, F32: 1e-4, F64: 1e-10}


class ExampleBuilder(Builder):
    """A builder that keeps an example array for each input."""

    def __init__(self):
        super().__init__()
        self.examples, self.extra_outputs = {}, []

    def example(self, *shape, dtype=F32, dynamic=()):
        """A new input with random contents. `dynamic` lists the axes whose size is a symbol."""
        dims = [self.symbols.new(1) if axis in dynamic else n for axis, n in enumerate(shape)]
        value = self.input(f"x{len(self.examples)}", dtype, dims)
        self.examples[value] = (3 * normal(*shape, seed=len(self.examples))).astype(dtype)
        return value

    def parameter(self, *shape, dtype=F32, is_input=False):
        """A random weight, which is a constant unless `is_input`."""
        if is_input:
            return self.example(*shape, dtype=dtype)
        return self.constant(normal(*shape, seed=len(self.graph.nodes), dtype=dtype))

    def share(self, value, is_shared=True):
        """Give `value` a second user, by making it an output too."""
        self.extra_outputs += [value] if is_shared else []
        return value


def near_misses(*changes):
    """Parametrize a test by `change`: first none, which is the match, and then each of these."""
    return pytest.mark.parametrize("change", [{}, *changes], ids=lambda c: "-".join(c) or "match")


def _built(graph, change):
    b = ExampleBuilder()
    result = graph(b, **change)
    b.main.set_outputs([result, *b.extra_outputs])
    b.main.remove_dead_nodes()
    return b


def _reference_outputs(b):
    arrays = dict(b.examples)

    def array_of(value):
        return value.weight.load() if value.weight else arrays[value]

    for node in b.main.nodes:
        proto = lone_node(node.op, node.inputs, len(node.outputs), node.attrs)
        feeds = {name: array_of(x) for name, x in zip(proto.input, node.inputs, strict=True) if x}
        results = ReferenceEvaluator(proto, opsets={"": WORKING_OPSET}).run(None, feeds)
        arrays.update(zip(node.outputs, results, strict=True))
    return [array_of(value) for value in b.main.outputs]


def fires(rule, graph, **change):
    """Whether `rule` rewrites the graph. Nothing is run."""
    return Rewriter(_built(graph, change)).run([rule])


def fires_and_agrees(rule, graph, **change):
    """Whether `rule` rewrites the graph. Either way, the compiled model must give ONNX's values."""
    b = _built(graph, change)
    expected = _reference_outputs(b)
    has_fired = Rewriter(b).run([rule])
    _compiled_and_checked(b, expected, precision="source")
    return has_fired


def agreeing_model(graph, options, **change):
    """The graph compiled with `options`, after checking that it gives ONNX's values."""
    b = _built(graph, change)
    return _compiled_and_checked(b, _reference_outputs(b), **options)


def _compiled_and_checked(b, expected, **options):
    outputs = {f"y{index}": value for index, value in enumerate(b.main.outputs)}
    feeds = {x.label: array for x, array in b.examples.items()}
    model = Model(b, outputs, **options)
    found = model.session.run(None, feeds)
    for got, want in zip(found, expected, strict=True):
        tolerance = TOLERANCES.get(got.dtype, 0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
    return model
