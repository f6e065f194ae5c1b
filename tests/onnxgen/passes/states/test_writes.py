"""Which updates of a slice are writes of consecutive positions of a cache."""

import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I64
from onnxgen.passes.states import writes
from onnxgen.passes.states.parts import Part, Parts, Ports
from onnxgen.recipes.slice_update import append_slice_update
from onnxgen.recipes.slicing import Bounds
from onnxgen.rewriting.driver import Rewriter
from tests.support.graphs import Model, normal

CACHE, UPDATE = normal(2, 8, 4), normal(2, 2, 4)


@pytest.mark.parametrize("miss", [None, "a stride", "no state", "a dynamic shape"])
def test_only_consecutive_positions_of_a_static_state_are_a_cache_write(miss):
    b, cut = Builder(), Bounds(1, 5, 2) if miss == "a stride" else Bounds(1, 3)
    cache, update = b.input("cache", F32, CACHE.shape), b.input("update", F32, UPDATE.shape)
    shape = b.input("shape", I64, [3])
    target = cache
    if miss == "no state":
        target = b.Abs(cache)
    elif miss == "a dynamic shape":
        target = b.refine(b.Reshape(cache, shape), [2, None, 4])
    b.main.set_outputs([append_slice_update(b, target, update, [Bounds(), cut, Bounds()])])
    ports = Ports(b.main, ["y"], [Parts("cache", F32, CACHE.shape, [Part(cache, "y")])])

    writes.mark_cache_writes(Rewriter(b), ports)

    assert (ports.output("y").node.op == writes.CACHE_WRITE) == (not miss)
    Rewriter(b).run([writes.lower_slice_update, writes.scatter_into_cache])
    expected = np.abs(CACHE) if miss == "no state" else CACHE.copy()
    expected[:, cut.start : cut.stop : cut.step] = UPDATE
    model = Model(b, {"y": ports.output("y")})
    np.testing.assert_array_equal(model(CACHE, UPDATE, np.int64(CACHE.shape)), expected)
