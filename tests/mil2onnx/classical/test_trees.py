import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.classical import (
    DOUBLE,
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    branch,
    classifier,
    forest,
    leaf,
    predict,
    stump,
    trees,
)
from tests.support.mil_files import interpret, load, message
from tests.support.networks import saved


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (LE, [1, 1, 0]),
        (LT, [1, 0, 0]),
        (GE, [0, 1, 1]),
        (GT, [0, 0, 1]),
        (EQ, [0, 1, 0]),
        (NE, [1, 0, 1]),
    ],
)
def test_each_test_decides_in_double_precision(tmp_path, mode, missing, expected):
    rows = [np.nextafter(0.1, 0), 0.1, np.nextafter(0.1, 1), np.nan]
    source = forest(stump(0.1, mode=mode, missing=missing))
    assert predict(tmp_path, source, x=rows)["y"] == [*expected, missing]


def test_thresholds_that_were_rounded_to_float32_meet_rounded_features(tmp_path):
    with pytest.warns(UserWarning, match="rounded to float32"):
        assert predict(tmp_path, forest(stump(np.float32(0.1), mode=LT)), x=[0.1])["y"] == [0]
    assert predict(tmp_path, forest(stump(0.5, mode=LT)), x=[0.5 - 1e-12])["y"] == [1]


def test_leaves_of_all_trees_add_to_the_base(tmp_path):
    first, second = stump(0, (0.1, 2e6), (0.3, 0)), stump(1, (5,), (7,), tree=4, first=1, mode=GT)
    nodes = [leaf(9, 1, 1, tree=2), *first[::-1], *second]
    found = predict(tmp_path, forest(nodes, 2, base=[10, 20]), x=[0, 2])["y"]
    np.testing.assert_allclose(found, [[11.1, 2_000_028], [11.3, 26]], 1e-12)


def test_boosted_trees_each_score_one_class(tmp_path):
    nodes = [
        *stump(0, (np.log(3),)),
        *stump(0, (0,), (np.log(4),), tree=1, first=1),
        leaf(0, tree=2),
    ]
    source = classifier(402, trees(nodes, 2, transform=1), [4, 9], {"x": DOUBLE})
    found = predict(tmp_path, source, x=[-1, 1])
    assert found["y"] == [4, 9]
    np.testing.assert_allclose(found["p"], [[0.75, 0.25], [0.2, 0.8]])


def test_two_classes_share_a_dimension_and_a_tie_goes_to_the_first(tmp_path):
    nodes = [node for tree in range(100) for node in stump(tree, (0,), (0.01,), tree=tree)]
    source = classifier(402, trees(nodes), ["no", "yes"], {"x": DOUBLE})
    found = predict(tmp_path, source, x=[49.5, 50.5])
    assert found["y"] == ["no", "yes"]
    np.testing.assert_allclose(found["p"], [[0.5, 0.5], [0.49, 0.51]])


def staircase(steps):
    """One tree that gives the first whole number that is at least x."""
    branches = [branch(2 * step, step, 2 * step + 1, 2 * step + 2) for step in range(steps)]
    return [*branches, *(leaf(2 * step + 1, step) for step in range(steps)), leaf(2 * steps, steps)]


@pytest.mark.parametrize("steps", [30, 3000])
def test_deep_trees(tmp_path, steps):
    rows = [-1, 7.5, steps - 1.5, 1e9]
    assert predict(tmp_path, forest(staircase(steps)), x=rows)["y"] == [0, 8, steps - 1, steps]


def test_a_million_nodes(tmp_path):
    count = 1 << 20
    # A complete tree, written in bulk: each number is a varint that is padded to three bytes.
    ids = np.arange(count - 1)

    def field(key, numbers):
        return [0 * ids + key, numbers & 127 | 128, numbers >> 7 & 127 | 128, numbers >> 14]

    fields = [*field(2 << 3, ids), *field(3 << 3, 6 * (ids >= count // 2 - 1))]
    fields += [*field(12 << 3, (2 * ids + 1) % count), *field(13 << 3, (2 * ids + 2) % count)]
    nodes = np.uint8([0 * ids + 10, 0 * ids + len(fields), *fields]).T.tobytes()
    source = forest([]) | {302: {1: nodes + message({2: 1, 3: 2.5})}}
    assert interpret(load(saved(tmp_path, source)), x=np.ones(1))["y"].tolist() == [2.5]


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ([branch(0, 0, 1, 2), branch(1, 0, 0, 3), leaf(2, 1), leaf(3, 1)],
         "node 0 of tree 0 lies on a cycle"),
        ([branch(0, 0, 1, 2), branch(1, 0, 1, 3), leaf(2, 1), leaf(3, 1)],
         "node 1 of tree 0 is reached in two"),
        (stump(0, feature=1, tree=5), "node 0 of tree 5 reads feature 1, but there are 1"),
        (stump(0, feature=-1), "reads feature -1"),
        ([*stump(0)[:2], leaf(2, 1, tree=1)], "has a child that does not exist"),
        ([*stump(0), leaf(2, 1)], "node 2 of tree 0 is defined twice"),
        (stump(0, first=1), "node 1 of tree 0 has a value outside the 1 dimension"),
        (stump(0, mode=7), "unknown behavior 7"),
        ([leaf(0, 1) | {77: 1}], "unknown field 77"),
        ([leaf(0, 1) | {2: 1.5}], "`nodeId` has the wrong encoding"),
        ([message(leaf(0, 1))[:-1]], "runs past the end"),
        ([], "it has no trees"),
    ],
)  # fmt: skip
def test_damaged_trees(tmp_path, nodes, complaint):
    with pytest.raises(SourceError, match=f"m.mlmodel:1:5: .*TreeEnsembleRegressor: .*{complaint}"):
        load(saved(tmp_path, forest(nodes)))
