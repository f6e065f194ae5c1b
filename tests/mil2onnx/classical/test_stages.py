import math
import struct

import numpy as np
import pytest

import ir2onnx
from irsource.errors import SourceError
from tests.support import classical as c
from tests.support import networks
from tests.support.classical import DOUBLE, INT, SPARSE, STRING, WORDS, doubles, model, predict
from tests.support.mil_files import load, message, write_tree
from tests.support.networks import array, description, image, layer, network, saved, sized

PAIR = array(2)
KEYS = {1: [{1: "a", 2: 4}, {1: "b", 2: 2**60 + 1}]}


@pytest.mark.parametrize(
    ("kind", "body", "given", "result", "rows", "expected"),
    [
        (604, {1: doubles([1, 2]), 2: doubles([3])}, PAIR, PAIR, [[1, 1]], [[6, 9]]),
        (604, {2: doubles([0.5])}, INT, DOUBLE, [3], [1.5]),
        (601, {4: {1: doubles([7, 8])}}, PAIR, PAIR, [[1, np.nan]], [[1, 8]]),
        (601, {2: 9, 12: 0}, INT, INT, [0, 2**60 + 1], [9, 2**60 + 1]),
        (601, {3: "none", 13: ""}, STRING, STRING, ["", "a"], ["none", "a"]),
        (607, {1: 1}, PAIR, PAIR, [[1, -3], [0, 0]], [[0.25, -0.75], [0, 0]]),
        (607, {1: 2}, PAIR, PAIR, [[3, -4]], [[0.6, -0.8]]),
        (600, {2: {1: [5, -2]}, 11: 1}, INT, PAIR, [-2, 8], [[0, 1], [0, 0]]),
        (606, {1: KEYS, 102: -1}, STRING, INT, ["b", "c"], [2**60 + 1, -1]),
        (606, {2: {1: [{1: 0, 2: "zero"}]}}, INT, STRING, [0], ["zero"]),
        (609, {1: [1, 1, 0]}, PAIR, array(3), [[1, 2]], [[2, 2, 1]]),
        (609, {1: [1]}, PAIR, INT, [[1, 2]], [2]),
        (300, c.linear([[1, 2], [0, 1]], [0.5, 1]), PAIR, PAIR, [[1, 1]], [[3.5, 2]]),
    ],
)
def test_single_stages(tmp_path, kind, body, given, result, rows, expected):
    assert (
        predict(tmp_path, model(kind, body, {"x": given}, {"y": result}), x=rows)["y"] == expected
    )


def test_the_largest_magnitude_is_taken_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="largest magnitude"):
        found = predict(tmp_path, model(607, {}, {"x": PAIR}, {"y": PAIR}), x=[[1, -4]])
    assert found["y"] == [[0.25, -1]]


def test_a_vectorizer_follows_its_list_and_pads_a_dictionary(tmp_path):
    encoder = model(600, {2: {1: [3, 4]}, 10: 1}, {"n": INT}, {"n": SPARSE})
    inputs = {"n": INT, "grid": array(1, 2)}
    joined = c.vectorizer({"grid": 2, "n": 3}, inputs | {"n": SPARSE})
    source = c.chain([encoder, joined], inputs, {"x": array(5)})
    assert predict(tmp_path, source, n=[4], grid=[[[7, 8]]])["x"] == [[7, 8, 0, 1, 0]]


def test_a_stage_may_reuse_the_name_of_its_input(tmp_path):
    double = model(604, {2: doubles([2])}, {"x": DOUBLE}, {"x": DOUBLE})
    nested = c.chain([double, double], {"x": DOUBLE}, {"x": DOUBLE})
    last = model(300, c.linear([[1]], [1]), {"x": DOUBLE})
    assert predict(tmp_path, c.chain([nested, double, last], {"x": DOUBLE}), x=[1]) == {"y": [9]}
    assert predict(tmp_path, double, x=[1]) == {"x_out": [2]}


def test_the_probit_keeps_its_lower_tail(tmp_path):
    found = predict(tmp_path, model(300, c.linear([[1]], [0], 2), {"x": DOUBLE}), x=[0, 1, -10])
    np.testing.assert_allclose(found["y"], [0.5, 0.841344746068543, 7.61985302416e-24], 1e-9)


@pytest.mark.parametrize(
    ("weights", "encoding", "labels", "shares"),
    [
        ([[1]], 0, [1, 2], [1 / 4, 3 / 4]),
        ([[1], [2]], 0, [1, 2, 3], [1 / 13, 3 / 13, 9 / 13]),
        ([[0], [1]], 1, [1, 2], [0.4, 0.6]),
        ([[50], [60]], 1, [1, 2], [0.5, 0.5]),
    ],
)
def test_linear_classifiers(tmp_path, weights, encoding, labels, shares):
    body = c.linear(weights, [0] * len(weights)) | {4: encoding}
    found = predict(tmp_path, c.classifier(400, body, labels, {"x": DOUBLE}), x=[math.log(3)])
    assert found["y"] == labels[-1:]
    np.testing.assert_allclose(found["p"], [shares])


@pytest.mark.parametrize(
    ("kernel", "value"),
    [
        ({1: {}}, 11),
        ({2: {1: 0.5}}, math.exp(-4)),
        ({3: {1: 3, 2: -13.0, 3: 1.0}}, -8),
        ({4: {1: 0.1, 2: -1.0}}, math.tanh(0.1)),
    ],
)
def test_support_vector_kernels(tmp_path, kernel, value):
    body = {1: kernel, 3: {1: c.vectors([[1, 2], [9, 9]])}, 4: {1: doubles([2, 0])}, 5: 0.5}
    found = predict(tmp_path, model(301, body, {"x": PAIR}), x=[[3, 4]])
    np.testing.assert_allclose(found["y"], [2 * value - 0.5])


def test_pairs_of_classes_vote(tmp_path):
    assert predict(tmp_path, c.svm(), x=[[1, 1], [-1, 1], [-1, -2]])["y"] == [5, 6, 7]


def test_consistent_pairs_couple_to_their_probabilities(tmp_path):
    row = [math.log(0.2 / 0.5), math.log(0.2 / 0.3)]
    found = predict(tmp_path, c.svm(a=[-1] * 3, b=[0] * 3), x=[row])
    assert found["y"] == [6]
    np.testing.assert_allclose(found["p"], [[0.2, 0.5, 0.3]])


def test_neighbors_vote(tmp_path):
    found = predict(tmp_path, c.neighbors(), x=[[0.25]])
    assert found == {"y": ["a"], "p": [[1 / 3, 2 / 3]]}
    with pytest.warns(UserWarning, match="squared distance"):
        found = predict(tmp_path, c.neighbors(2, weighting=210), x=[[0.25], [1]])
    assert found["y"] == ["b", "a"]
    np.testing.assert_allclose(found["p"], [[0.9, 0.1], [0, 1]], atol=1e-99)


def test_a_network_feeds_a_classical_stage(tmp_path):
    first = network([layer("add", alpha=1)], {"x": array(1, 2)}, {"y": array(1, 2)})
    last = model(300, c.linear([[1, 10]], [0]), {"y": PAIR}, {"z": DOUBLE})
    source = c.chain([first, last], {"x": array(1, 2)}, {"z": DOUBLE})
    assert predict(tmp_path, source, x=[[1, 2], [0, 0]])["z"] == [32, 11]


def test_what_follows_a_stage_of_apples_converts_alone(tmp_path):
    stages = [
        model(2003, {}, {"sound": array(9)}, {"frames": PAIR}),
        model(604, {2: doubles([2])}, {"frames": PAIR}, {"scaled": PAIR}),
        model(604, {}, {"scaled": PAIR}, {"features": PAIR}),
        model(300, c.linear([[1, 10]], [0]), {"features": PAIR}),
    ]
    path = saved(tmp_path, c.chain(stages, {"sound": array(9)}))
    with pytest.raises(SourceError, match=r"(?s)stage 0 .* operating systems.*--cut-inputs frames"):
        load(path)
    assert ir2onnx.load(path, cut_inputs=["frames"])([1, 2])["y"].tolist() == [42]
    assert ir2onnx.load(path, cut_inputs=["features"])([1, 2])["y"].tolist() == [21]


def test_a_stage_of_apples_that_is_still_needed_is_refused(tmp_path):
    inputs = {"image": image(2, 2), "x": DOUBLE}
    stages = [
        model(2002, {}, {"image": image(2, 2)}, {"features": PAIR}),
        model(300, c.linear([[1, 1, 1]], [0]), {"features": PAIR, "x": DOUBLE}),
    ]
    with pytest.raises(SourceError, match="VisionFeaturePrint"):
        ir2onnx.load(saved(tmp_path, c.chain(stages, inputs)), cut_inputs=["x"])


def test_what_follows_a_compiled_stage_of_apples_converts_alone(tmp_path):
    last = message(model(300, c.linear([[1, 10]], [0]), {"features": PAIR}))
    files = {
        "coremldata.bin": networks.header(202, description({"image": image(2, 2)}, "y")),
        "model0/coremldata.bin": networks.header(
            2002, description({"image": image(2, 2)}, "features")
        ),
        "model1/coremldata.bin": struct.pack("<I32x4s32x", 300, b"spec") + last,
    }
    with pytest.raises(SourceError, match=r"(?s)VisionFeaturePrint.*--cut-inputs features"):
        load(write_tree(tmp_path, files))
    assert ir2onnx.load(tmp_path, cut_inputs=["features"])([1, 2])["y"].tolist() == [21]


@pytest.mark.parametrize("header", ["<I32x4s32x", "<I64x4s"])
def test_a_compiled_stage_that_holds_its_specification(tmp_path, header):
    stage = message(model(300, c.linear([[3]], [1]), {"x": DOUBLE}))
    described = sized(message(description({"x": DOUBLE}, "y")))
    files = {
        "coremldata.bin": struct.pack("<I56x", 201) + sized("generic") + described,
        "model0/coremldata.bin": struct.pack(header, 300, b"spec") + stage,
    }
    assert ir2onnx.load(write_tree(tmp_path, files))(2)["y"].tolist() == [7]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (model(609, {1: [2]}, {"x": PAIR}), "reads feature 2, but there are 2"),
        (model(300, c.linear([[1]], [0]), {"x": PAIR}), "has 1 elements, not 2"),
        (model(300, c.linear([[1]], [0]), {"x": STRING}), "`x` is string, not fp64"),
        (model(300, c.linear([[1]], [0], 9), {"x": DOUBLE}), "unknown value 9"),
        (model(604, {1: doubles([1, 2, 3])}, {"x": PAIR}), "3 shifts for 2 features"),
        (model(604, {}, {"x": array(1 << 40)}), "passes the limit"),
        (model(604, {}, {"x": array()}), "--input-shape x="),
        (model(601, {2: 1}, {"x": INT}), "needs a value to replace"),
        (model(601, {}, {"x": WORDS}), "--cut-inputs y"),
        (model(603, {1: {1: ["a", "a"]}}, {"x": WORDS}), "lists a value twice"),
        (c.vectorizer({"a": 1 << 40}, {"a": SPARSE}), "passes the limit"),
        (c.svm() | {2: description({"x": DOUBLE}, "y")}, "feature 2, but they run from 1 to 1"),
        (c.classifier(400, c.linear([[1]] * 2, [0] * 2, 1), [1, 2, 3], {"x": DOUBLE}), "a probit"),
        (c.forest(c.stump(0), 2, transform=3), "a softmax with a zero class"),
    ],
)
def test_refusals(tmp_path, source, complaint):
    with pytest.raises(SourceError, match=complaint):
        load(saved(tmp_path, source))


def test_two_stages_cannot_read_other_keys_of_one_input(tmp_path):
    stages = [model(603, {1: {1: [key]}}, {"x": WORDS}, {key: SPARSE}) for key in "ab"]
    with pytest.raises(SourceError, match="other keys of the input `x`"):
        load(saved(tmp_path, c.chain(stages, {"x": WORDS}, {"a": SPARSE, "b": SPARSE})))
