import ast
import importlib
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import onnxgen
from irsource.errors import SourceError
from onnxgen.options import Target
from onnxgen.pipeline import BACKENDS, PRINT_AFTER, STAGES
from onnxgen.rewriting.rules import Rule
from onnxgen.semantics.quantization import ROUND_AWAY
from onnxgen.targets import quantization
from onnxgen.targets.backend import Backend
from tests.support.graphs import build, normal

ROOT = Path(onnxgen.__file__).parent


def holds_rules(thing):
    if isinstance(thing, dict):
        thing = list(thing.values())
    if isinstance(thing, list | tuple):
        return any(map(holds_rules, thing))
    return isinstance(thing, Rule)


def defined_names(tree):
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = getattr(statement, "targets", None) or [statement.target]
            yield from (target.id for target in targets if isinstance(target, ast.Name))


def used_names(module, tree):
    """The full names that a module uses. Reading an attribute of a rule does not use the rule."""
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    attributes = {n.value: n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            name = imported.get(node.id, f"{module}.{node.id}")
            attribute = attributes.get(node, "items")
            yield name if attribute in ("items", "values") else f"{name}.{attribute}"


def test_every_rule_and_every_list_of_rules_is_used():
    defined, used = set(), set()
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        module, tree = importlib.import_module(name), ast.parse(path.read_bytes())
        defined |= {f"{name}.{n}" for n in defined_names(tree) if holds_rules(getattr(module, n))}
        used |= set(used_names(name, tree))
    assert "onnxgen.passes.cleanup.drop_noop_cast" in defined
    assert not defined - used


def test_every_target_has_a_record():
    assert set(BACKENDS) == set(get_args(Target))


def twice_transposed(b, x):
    return b.Add(b.swap_last_axes(b.swap_last_axes(x)), 2.5)


def test_the_graph_is_printed_after_the_stages_asked_for(monkeypatch, capsys):
    monkeypatch.setenv(PRINT_AFTER, "lower, canonicalize")
    build(twice_transposed, normal(2, 3))
    assert capsys.readouterr().err.splitlines() == [
        "// after lower",
        "graph(%0.x0: float32[2, 3])",
        "  %1: float32[3, 2] = Transpose(%0.x0, perm=[1, 0])",
        "  %2: float32[2, 3] = Transpose(%1, perm=[1, 0])",
        "  %3: float32[2, 3] = Add(%2, 2.5)",
        "  return %3",
        "// after canonicalize",
        "graph(%0.x0: float32[2, 3])",
        "  %1: float32[2, 3] = Add(%0.x0, 2.5)",
        "  return %1",
    ]


def test_all_prints_after_every_stage(monkeypatch, capsys):
    monkeypatch.setenv(PRINT_AFTER, "all")
    build(twice_transposed, normal(2, 3))
    printed = re.findall("// after (.*)", capsys.readouterr().err)
    assert printed == ["lower", *(stage.__name__ for stage in STAGES)]


def test_an_unknown_stage_is_refused(monkeypatch):
    monkeypatch.setenv(PRINT_AFTER, "fusion")
    with pytest.raises(SourceError, match="`fusion`, which is not a stage"):
        build(twice_transposed, normal(2, 3))


def round_away(b, x):
    return b.append(ROUND_AWAY, [x], [(x.dtype, x.dims)], {})[0]


def test_the_default_record_is_a_valid_target(monkeypatch):
    monkeypatch.setitem(BACKENDS, "portable", lambda *_: Backend())
    x = np.float32([0.5, -2.5, 1.2])
    assert build(round_away, x)(x).tolist() == [1, -3, 1]


def test_a_pseudo_op_that_is_left_is_our_bug(monkeypatch):
    monkeypatch.setattr(quantization, "EXACT", [])
    with pytest.raises(AssertionError, match=r"legalize has left fused\.RoundAway"):
        build(round_away, normal(3))


def test_a_missing_shape_rule_is_our_bug():
    with pytest.raises(AssertionError, match="Squeeze needs a shape rule"):
        build(lambda b, x, axes: b.Squeeze(x, axes), normal(1, 3), np.int64([0]))
