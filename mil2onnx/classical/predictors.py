"""The regressors and classifiers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.frontend import Keys
from irsource.protobuf import as_array
from mil2onnx.classical.features import listed
from mil2onnx.classical.stage import Stage, require, require_size, width_of
from mil2onnx.classical.trees import tree_scores
from mil2onnx.program import Variable
from mil2onnx.proto.columns import Columns
from mil2onnx.proto.records import Record


def _labels(model: Record) -> Keys:
    return listed(model, "stringClassLabels", "int64ClassLabels")


def _matrix(rows: Sequence[Any], width: int, what: str) -> Array:
    require(rows, f"it has no {what}")
    for row in rows:
        require(len(row) == width, f"one of its {what} has {len(row)} elements, not {width}")
    return np.array(rows)


def _unsettled(what: str) -> SourceError:
    return SourceError(
        f"Apple does not say what {what} computes",
        hint="convert the model that this file was made from, as with skl2onnx or onnxmltools",
    )


def _transformed(s: Stage, x: Variable, mode: str) -> Variable:
    if mode == "zero_softmax":
        if width_of(x) > 1:
            raise _unsettled("a softmax with a zero class and several dimensions")
        mode = "logistic"
    return x if mode == "none" else s.on_rows("transform_scores", x, mode=mode)


def _classify(s: Stage, shares: Variable, labels: Keys, are_votes: bool = False) -> None:
    """Two classes may share one value, which is that of the second.

    The votes of a forest often tie. Rounding them keeps the order of their sum from deciding
    that, so the first class wins, as in scikit-learn.
    """
    if width_of(shares) == 1 and len(labels) == 2:
        shares = s.on_rows("transform_scores", shares, 2, mode="complement")
    s.classify(s.cast(shares, "fp32") if are_votes else shares, labels, shares)


def tree_regressor(s: Stage, model: Record) -> None:
    s.give(_transformed(s, tree_scores(s, model.treeEnsemble), model.postEvaluationTransform))


def tree_classifier(s: Stage, model: Record) -> None:
    scores, mode = tree_scores(s, model.treeEnsemble), model.postEvaluationTransform
    _classify(s, _transformed(s, scores, mode), _labels(model), are_votes=mode == "none")


def _linear(s: Stage, x: Variable, rows: Sequence[Record], offsets: list[float]) -> Variable:
    weights = _matrix([row.vector for row in rows], width_of(x), "weight vectors")
    require(len(offsets) == len(rows), f"it has {len(offsets)} offsets for {len(rows)} scores")
    return s.on_rows("linear_scores", x, len(rows), weights=weights, offsets=offsets)


def glm_regressor(s: Stage, model: Record) -> None:
    scores = _linear(s, s.joined_inputs(), model.weights, model.offset)
    s.give(_transformed(s, scores, model.postEvaluationTransform))


def glm_classifier(s: Stage, model: Record) -> None:
    scores = _linear(s, s.joined_inputs(), model.weights, model.offset)
    labels, link, count = _labels(model), model.postEvaluationTransform, width_of(scores)
    if count == 1:
        _classify(s, _transformed(s, scores, link), labels)
    elif model.classEncoding == "OneVsRest":  # Large scores differ where their shares do not.
        s.classify(scores, labels, s.on_rows("normalize", _transformed(s, scores, link), norm="l1"))
    elif link == "logistic":
        with_zero = s.on_rows("select_features", scores, count + 1, indices=np.arange(-1, count))
        _classify(s, _transformed(s, with_zero, "softmax"), labels)
    else:
        raise _unsettled("a probit with a reference class and more than two classes")


def _kernel_values(s: Stage, model: Record) -> Variable:
    """The kernel of the features with each support vector."""
    x = s.joined_inputs()
    width = width_of(x)
    if model.choice("sparseSupportVectors", "denseSupportVectors") == "denseSupportVectors":
        rows = [row.vector for row in model.denseSupportVectors.vectors]
        vectors = _matrix(rows, width, "support vectors")
    else:
        sparse = Record("SparseVectors", model.sparseSupportVectors).vectors
        require(sparse, "it has no support vectors")
        require_size(len(sparse), width)
        owners, nodes = Columns.of("SparseVector", sparse).nested("nodes")
        vectors, indices = np.zeros((len(sparse), width)), nodes["index"]
        for index in indices[(indices < 1) | (indices > width)][:1]:
            require(False, f"a support vector has feature {index}, but they run from 1 to {width}")
        vectors[owners, indices - 1] = nodes["value"]
    kernel = model.kernel.choice()
    settings = getattr(model.kernel, kernel)
    given = {name: getattr(settings, name) for name in settings.given()}
    return s.on_rows("svm_kernel", x, len(vectors), vectors=vectors, kernel=kernel, **given)


def svm_regressor(s: Stage, model: Record) -> None:
    s.give(_linear(s, _kernel_values(s, model), [model.coefficients], [-model.rho]))


def svm_classifier(s: Stage, model: Record) -> None:
    x, labels = _kernel_values(s, model), _labels(model)
    classes, counts = len(labels), model.numberOfSupportVectorsPerClass
    pairs = classes * (classes - 1) // 2
    weights = _matrix([row.vector for row in model.coefficients], width_of(x), "coefficient rows")
    sizes = len(counts), len(weights) + 1, len(model.rho), sum(counts)
    fits = sizes == (classes, classes, pairs, width_of(x)) and min(counts) >= 0
    require(fits, f"its counts, coefficients and `rho` do not fit {classes} classes")
    x = s.on_rows("svm_decisions", x, pairs, counts=counts, coefficients=weights, rho=model.rho)
    if model.probA or model.probB:
        require(len(model.probA) == len(model.probB) == pairs, "`probA` or `probB` has a gap")
        x = s.on_rows(
            "svm_probabilities",
            x,
            classes,
            classes=classes,
            slopes=model.probA,
            offsets=model.probB,
        )
        s.classify(x, labels, x)
    else:
        s.classify(s.on_rows("svm_votes", x, classes, classes=classes), labels, None)


def neighbors_classifier(s: Stage, model: Record) -> None:
    x, index = s.joined_inputs(), model.nearestNeighborsIndex
    if not index.floatSamples:
        raise SourceError(
            "it holds no examples yet, since an app adds those on the device",
            hint="to convert the stages that compute its features, pass --outputs "
            + ",".join(s.inputs),
        )
    samples = _matrix(
        [as_array(r.data, "<f4") for r in index.floatSamples], width_of(x), "examples"
    )
    answers, count = _labels(model), model.numberOfNeighbors.defaultValue
    require(
        len(answers) == len(samples), f"it has {len(answers)} labels for {len(samples)} examples"
    )
    require(count > 0, f"it asks for {count} neighbors")
    by_distance = model.choice("uniformWeighting", "inverseDistanceWeighting") != "uniformWeighting"
    if by_distance:
        s.warn(
            "each vote is taken to weigh the inverse of the squared distance",
            "check results that you know: Apple does not say whether it takes the root first",
        )
    positions = {label: position for position, label in enumerate(dict.fromkeys(answers))}
    votes = s.on_rows(
        "neighbor_votes",
        x,
        len(positions),
        samples=samples,
        classes=[positions[label] for label in answers],
        count=min(count, len(samples)),
        by_distance=by_distance,
    )
    labels: Any = tuple(positions)
    s.classify(votes, labels, s.on_rows("normalize", votes, norm="l1"))
