"""The rule driver reaches a fixed point, and its work grows with the graph and no faster."""

import numpy as np
import pytest

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.passes.attention.fuse import ATTENTION, attention
from onnxgen.rewriting import budget
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import rule
from tests.support import mil_programs
from tests.support.attention import K, Q, V, attend, plain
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
    assert [rewrite.rule for rewrite in model.compiled.rewrites] == ["flatten_concats"]
    np.testing.assert_allclose(model(x), x + np.arange(51)[:, None], rtol=1e-6)


def test_an_error_in_a_rule_has_the_line_of_its_node(monkeypatch):
    monkeypatch.setattr("onnxgen.semantics.evaluation.MAX_FOLDED_BYTES", 100)
    statements = """tensor<fp32, [99]> a = fill(shape = tensor<int32, [1]>([99]), value = fp32(1));
        tensor<fp32, []> s = reduce_sum(x = a);
        tensor<fp32, [3]> y = mul(x = x, y = s);"""
    with pytest.raises(SourceError, match=r"model.mil:4:\d+: error: .* over the limit"):
        mil_programs.convert(mil_programs.program(statements, {"x": normal(3)}))


@rule("Abs")
def grow_forever(b, node):
    return b.Relu(b.Abs(node[0]))


@rule("Neg")
def lower_negation(b, node):
    return b.Mul(node[0], -1)


def endless_graph():
    b = Builder()
    b.main.set_outputs([b.Neg(b.Abs(b.input("x", F32, [2])))])
    return b


def test_rules_that_never_end_fail_a_test():
    with pytest.raises(AssertionError, match=r"go in circles.*grow_forever"):
        Rewriter(endless_graph()).run([grow_forever])


def test_one_budget_serves_all_runs_and_required_rules_still_apply(monkeypatch):
    monkeypatch.delenv(budget.STRICT)
    b = endless_graph()
    rewriter = Rewriter(b)
    assert rewriter.run([grow_forever])
    assert not rewriter.run([grow_forever, lower_negation])
    assert len(rewriter.rewrites) < 2000
    assert rewriter.run([lower_negation], required=True)
    assert len(b.diagnostics.warnings) == 1


def test_a_required_rule_that_never_ends_leaves_the_later_nodes_their_turn(monkeypatch):
    monkeypatch.delenv(budget.STRICT)
    b = endless_graph()
    Rewriter(b).run([grow_forever, lower_negation], required=True)
    assert {node.op for node in b.main.walk()} == {"Abs", "Relu", "Mul"}


@pytest.mark.parametrize("target", ["portable", "cpu", "cuda"])
def test_a_model_whose_budget_ran_out_is_valid_and_right(target, monkeypatch):
    @rule(ATTENTION)
    def rebuild_forever(b, node):
        return attention(b, node.inputs, **node.attrs)

    monkeypatch.delenv(budget.STRICT)
    monkeypatch.setattr("onnxgen.passes.attention.simplify.RULES", [rebuild_forever])
    model = build(plain, Q, K, V, target=target)
    assert ["go in circles" in warning for warning in model.warnings] == [True]
    np.testing.assert_allclose(model(Q, K, V), attend(Q, K, V), atol=1e-5)
