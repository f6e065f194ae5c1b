"""The rule driver reaches a fixed point, and its work grows with the graph and no faster."""

import numpy as np
import pytest

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import rule
from tests.support import mil_programs
from tests.support.graphs import build, normal


@rule("Neg")
def cancel_if_unshared(b, node):
    inner = node[0].made_by("Neg")
    return inner[0] if inner and node[0].has_one_user else None


@rule("Sub")
def subtract_itself(b, node):
    return b.full(node.output.dims, 0, F32) if node[0] is node[1] else None


def test_a_node_is_offered_again_when_a_later_rewrite_frees_its_operand():
    b = Builder()
    x = b.input("x", F32, [2])
    shared = b.Neg(x)
    b.main.set_outputs([b.Neg(shared), b.Sub(shared, shared)])
    Rewriter(b).run([cancel_if_unshared, subtract_itself])
    assert b.main.outputs[0] is x


def test_nodes_far_from_a_rewrite_are_offered_once():
    offered = []

    @rule("Relu")
    def watch(b, node):
        offered.append(node)

    b = Builder()
    x = b.input("x", F32, [2])
    for _ in range(100):
        x = b.Relu(x)
    b.main.set_outputs([b.Neg(b.Neg(x))])
    Rewriter(b).run([watch, cancel_if_unshared])
    assert b.main.outputs == [x]
    assert len(offered) <= 101


def test_a_chain_of_concats_is_joined_by_one_rewrite():
    def graph(b, x):
        out = x
        for step in range(50):
            out = b.Concat(out, b.Add(x, float(step + 1)), axis=0)
        return out

    x = normal(1, 3)
    model = build(graph, x)
    assert [rewrite.rule for rewrite in model.compiled.rewrites] == ["flatten_joins"]
    np.testing.assert_allclose(model(x), x + np.arange(51)[:, None], rtol=1e-6)


def test_an_error_in_a_rule_has_the_line_of_its_node(monkeypatch):
    monkeypatch.setattr("onnxgen.semantics.evaluation.MAX_FOLDED_BYTES", 100)
    statements = """tensor<fp32, [99]> a = fill(shape = tensor<int32, [1]>([99]), value = fp32(1));
        tensor<fp32, []> s = reduce_sum(x = a);
        tensor<fp32, [3]> y = mul(x = x, y = s);"""
    with pytest.raises(SourceError, match=r"model.mil:4:\d+: error: .* over the limit"):
        mil_programs.convert(mil_programs.program(statements, {"x": normal(3)}))
