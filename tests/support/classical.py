"""Writes classical Core ML models, with field numbers spelt out from Apple's specification."""

import numpy as np

import ir2onnx
from tests.support.networks import array, saved

INT, DOUBLE, STRING, SPARSE, WORDS = {1: {}}, {2: {}}, {3: {}}, {6: {1: {}}}, {6: {2: {}}}
LE, LT, GE, GT, EQ, NE = range(6)
CSV = 'id,fruit,size,shelf\n1,pear,1.5,3\n2,"Käse",-1200.25,7\n'


def doubles(values):
    return np.asarray(values, "<f8").tobytes()


def vectors(rows):
    return [{1: doubles(row)} for row in rows]


def labelled(labels):
    return {100 if isinstance(labels[0], str) else 101: {1: list(labels)}}


def model(kind, body, inputs, outputs=None):
    sides = (1, inputs), (10, outputs or {"y": DOUBLE})
    return {1: 4, 2: {n: [{1: k, 3: v} for k, v in side.items()] for n, side in sides}, kind: body}


def classifier(kind, body, labels, inputs):
    outputs = {"y": STRING if isinstance(labels[0], str) else INT, "p": WORDS}
    return model(kind, body | labelled(labels), inputs, outputs)


def chain(stages, inputs, outputs=None):
    return model(202, {1: list(stages)}, inputs, outputs)


def branch(node, threshold, true, false, mode=LE, feature=0, missing=False, tree=0):
    fields = {3: mode, 10: feature, 11: float(threshold), 12: true, 13: false, 14: int(missing)}
    return {1: tree, 2: node, **fields}


def leaf(node, *values, tree=0, first=0):
    entries = [{1: index, 2: float(value)} for index, value in enumerate(values, first)]
    return {1: tree, 2: node, 3: 6, 20: entries}


def stump(threshold, true=(1,), false=(0,), tree=0, first=0, **test):
    leaves = leaf(1, *true, tree=tree, first=first), leaf(2, *false, tree=tree, first=first)
    return [branch(0, threshold, 1, 2, tree=tree, **test), *leaves]


def trees(nodes, width=1, base=(), transform=0):
    return {1: {1: nodes, 2: width, 3: doubles(base)}, 2: transform}


def forest(nodes, width=1, **others):
    outputs = {"y": DOUBLE if width == 1 else array(width)}
    return model(302, trees(nodes, width, **others), {"x": DOUBLE}, outputs)


def linear(weights, offsets, transform=0):
    return {1: vectors(weights), 2: doubles(offsets), 3: transform}


def vectorizer(sizes, inputs):
    columns = [{1: name, 2: size} for name, size in sizes.items()]
    return model(602, {1: columns}, inputs, {"x": array(sum(sizes.values()))})


def tabular(labels=("=1+1", "groß")):
    """Scores size + shelf + 10 for a pear, and - 10 for cheese. It knows no other fruit."""
    inputs = {"fruit": STRING, "size": DOUBLE, "shelf": INT}
    stages = [
        model(600, {1: {1: ["pear", "Käse"]}, 10: 1}, {"fruit": STRING}, {"fruit": SPARSE}),
        vectorizer({"fruit": 2, "size": 1, "shelf": 1}, inputs | {"fruit": SPARSE}),
        classifier(400, linear([[10, -10, 1, 1]], [0]), labels, {"x": array(4)}),
    ]
    return chain(stages, inputs, {"y": STRING, "p": WORDS})


def sentiment():
    """Twice the count of `good`, less that of `bad`."""
    stages = [
        model(603, {1: {1: ["good", "bad"]}}, {"words": WORDS}, {"counts": SPARSE}),
        vectorizer({"counts": 2}, {"counts": SPARSE}),
    ]
    inner = chain(stages, {"words": WORDS}, {"x": array(2)})
    return chain([inner, model(300, linear([[2, -1]], [0]), {"x": array(2)})], {"words": WORDS})


def svm(**probabilities):
    """Three classes with one sparse vector each. The pairs' values are x0, x1 and x1 - x0."""
    sparse = [{1: [{1: 1, 2: 1.0}]}, {1: [{1: 1, 2: -1.0}, {1: 2, 2: 1.0}]}, {1: [{1: 2, 2: 1.0}]}]
    body = {1: {1: {}}, 2: [1, 1, 1], 3: {1: sparse}, 5: vectors([[1, 0, 1], [0, 1, 0]])}
    lists = {6: [0, 0, 0], 7: probabilities.get("a", []), 8: probabilities.get("b", [])}
    body |= {number: doubles(values) for number, values in lists.items()}
    return model(
        401,
        body | labelled([5, 6, 7]),
        {"x": array(2)},
        {"y": INT, "p": SPARSE} if probabilities else {"y": INT},
    )


def neighbors(count=3, weighting=200):
    stored = [{1: np.float32([value]).tobytes()} for value in (0, 1, 3, 10)]
    body = {1: {1: 1, 2: stored, 100: {}, 200: {}}, 3: {1: count}, weighting: {}}
    return classifier(404, body, ["b", "a", "a", "b"], {"x": array(1, element=65568)})


def samples():
    nodes = [*stump(0.5, (1, 2), (3, 0)), *stump(2, (0, 1), (0.5, 0), tree=1, mode=GT)]
    words = {1: {1: [{1: "a", 2: 4}]}, 102: 1}
    stages = [
        model(601, {3: "a", 13: ""}, {"x": STRING}, {"x": STRING}),
        model(606, words, {"x": STRING}, {"n": INT}),
        model(604, {1: doubles([1]), 2: doubles([2])}, {"n": INT}, {"s": array(1)}),
        model(607, {1: 2}, {"s": array(1)}, {"s": array(1)}),
        model(609, {1: [0]}, {"s": array(1)}),
    ]
    coupled = svm(a=[-1] * 3, b=[0] * 3)
    others = chain(stages, {"x": STRING}), forest(stump(1, mode=LT)), forest(nodes, 2)
    return [tabular(), sentiment(), coupled, neighbors(weighting=210), *others]


def predict(folder, source, **rows):
    """The outputs for all rows, on which both targets and the interpreter must agree."""
    path, results = saved(folder, source), []
    for options in {"target": "cpu"}, {"target": "portable"}, {"provider": "reference"}:
        with ir2onnx.load(path, free=["batch"], **options) as session:
            results.append(session(**rows))
    for other in results[1:]:
        for name, found in other.items():
            if found.dtype.kind == "f":
                np.testing.assert_allclose(results[0][name], found, 1e-10, 1e-300, strict=True)
            else:
                assert results[0][name].tolist() == found.tolist()
    return {name: found.tolist() for name, found in results[0].items()}
