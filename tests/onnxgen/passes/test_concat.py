from functools import reduce

import numpy as np
import pytest

from onnxgen.ir.dtypes import F16
from onnxgen.passes import concat
from tests.support.graphs import build, normal
from tests.support.near_misses import fires_and_agrees, near_misses

PARTS = normal(2, 3, 4), normal(2, 1, 4), normal(2, 5, 4)
JOINED = np.concatenate(PARTS, 1)


@pytest.mark.parametrize("is_shown", [False, True])
@pytest.mark.parametrize(
    ("start", "stop", "pieces"), [(3, 4, 1), (5, 8, 1), (-5, None, 1), (0, 4, 2), (2, 6, 3)]
)
def test_a_slice_of_a_join_reads_the_parts(start, stop, pieces, is_shown):
    def graph(b, *parts):
        joined = b.concat(parts, 1)
        return [b.Neg(b.slice(joined, 1, start, stop)), joined if is_shown else parts[0]]

    model = build(graph, *PARTS, flexible=[2])
    assert model.ops["Concat"] == (is_shown or pieces > 1)
    np.testing.assert_array_equal(model(*PARTS)[0], -JOINED[:, start:stop])


@pytest.mark.parametrize(
    ("starts", "stops", "axes", "steps", "joins"),
    [
        ([4, 1], [9, 3], [1, 2], [1, 1], 0),
        ([3, 3], [-9, 4], [2, 1], [-2, 1], 0),
        ([2, 1], [4, 3], [1, 2], [1, 1], 1),
        ([0, 1], [6, 3], [1, 2], [2, 1], 1),
        ([1], [3], [2], [1], 1),
    ],
)
def test_a_slice_of_several_axes_picks_a_whole_part(starts, stops, axes, steps, joins):
    model = build(lambda b, *xs: b.Slice(b.concat(xs, 1), starts, stops, axes, steps), *PARTS)
    cuts = dict(zip(axes, map(slice, starts, stops, steps), strict=True))
    want = JOINED[tuple(cuts.get(axis, slice(None)) for axis in range(3))]
    assert model.ops["Concat"] == joins
    np.testing.assert_array_equal(model(*PARTS), want)


def test_a_part_of_flexible_length_hides_where_the_others_start():
    model = build(lambda b, *xs: b.slice(b.concat(xs, 1), 1, 3, 4), *PARTS, flexible=[3])
    np.testing.assert_array_equal(model(PARTS[0][:, :1], *PARTS[1:]), PARTS[2][:, 1:2])


@pytest.mark.parametrize(("inner", "joins"), [(1, 1), (0, 2)])
def test_joins_of_one_axis_are_flattened(inner, joins):
    x, y = PARTS[0], normal(2 if inner else 4, 2, 4)
    model = build(lambda b, x, y: b.concat([y, b.concat([x, b.Neg(x)], inner)], 1), x, y)
    assert model.ops["Concat"] == joins
    want = np.concatenate([y, np.concatenate([x, -x], inner)], 1)
    np.testing.assert_array_equal(model(x, y), want)


def test_an_output_is_made_by_its_cast_and_not_by_a_copying_reshape():
    model = build(lambda b, x: b.reshape(b.cast(b.Neg(x), F16), [8, 9]), JOINED)
    assert model.compiled.model.graph.node[-1].op_type == "Cast"
    np.testing.assert_array_equal(model(JOINED), -JOINED.reshape(8, 9).astype(F16))


@near_misses({"source": "constants"}, {"source": "sizes"})
def test_a_slice_of_constants_or_sizes_is_left_to_folding(change):
    def graph(b, source="inputs"):
        if source == "sizes":
            return b.slice(b.sizes([*b.example(2, 3, dynamic=[0, 1]).dims, 4]), 0, 0, 1)
        parts = [b.parameter(rows, 70, is_input=source == "inputs") for rows in (2, 3)]
        return b.slice(b.concat(parts, 0), 0, 0, 2)

    assert fires_and_agrees(concat.slice_parts_instead, graph, **change) == (not change)


@near_misses(
    {"rows": (1, 3)},
    {"rows": (2, 3)},
    {"rows": (-1, 5)},
    {"axes": [0, 2]},
    {"axes": [1]},
    {"axes": None},
)
def test_a_slice_of_several_axes_must_select_exactly_one_part(change):
    def graph(b, rows=(2, 4), axes=(1, 2)):
        joined = b.concat([b.example(5, count, 4) for count in (2, 2, 1)], 1)
        starts, stops = np.transpose([rows, (0, 2)][: len(axes or (0, 1))])
        return b.Slice(joined, starts, stops, axes)

    assert fires_and_agrees(concat.pick_part_before_cutting, graph, **change) == (not change)


def test_a_chain_of_joins_is_flattened_in_one_rewrite():
    model = build(lambda b, *xs: reduce(lambda x, y: b.concat([x, y], 1), xs), *PARTS, *PARTS)
    assert [rewrite.rule for rewrite in model.compiled.rewrites] == ["flatten_concats"]
    np.testing.assert_array_equal(model(*PARTS, *PARTS), np.concatenate([JOINED, JOINED], 1))
