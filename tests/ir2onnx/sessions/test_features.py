from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ir2onnx
from tests.support import classical as c
from tests.support.front import invoke
from tests.support.networks import array, saved


def converted(source, **options):
    ir2onnx.convert(saved(Path(), source), "m.onnx", **options)
    return ir2onnx.load("m.onnx")


def test_a_dictionary_is_a_mapping_or_a_vector_in_the_order_of_its_keys():
    session = converted(c.sentiment())
    assert session.inputs["words"].keys == ("good", "bad")
    words = Counter(["bad", "good", "good", "other"])
    for outputs in session(words), session(words=words), session({"words": words}), session([2, 1]):
        assert outputs["y"].tolist() == [3]
    with pytest.raises(ir2onnx.Error, match="must hold numbers"):
        session(words={"good": "much"})


def test_a_batch_takes_one_row_or_many():
    session = converted(c.sentiment(), free=["batch"])
    assert session([{"good": 1}, {}, {"bad": 1}])["y"].tolist() == [2, 0, -1]
    assert session([2, 1])["y"].tolist() == [3]
    with pytest.raises(ir2onnx.Error, match=r"(?s)has 2 rows.*--free batch"):
        converted(c.sentiment())(np.ones((2, 2)))


def test_the_batch_of_an_array_is_listed_and_can_be_named():
    source = c.model(604, {}, {"x": array(2)}, {"y": array(2)})
    assert "--free batch" in invoke("inspect", saved(Path(), source)).out
    assert converted(source, input_shape={"x": ("batch", 2)}).inputs["x"].shape == (None, 2)


class Frame:
    """Like a data frame, it has columns by name but is no mapping."""

    def __init__(self, **columns):
        self.columns = columns

    def keys(self):
        return self.columns.keys()

    def __getitem__(self, name):
        return self.columns[name]


def test_a_data_frame_gives_the_columns_that_the_model_takes():
    frame = Frame(id=[1, 2], shelf=[0, 0], size=[0, 0], fruit=np.array(["pear", "Käse"], object))
    assert converted(c.tabular("ab"), free=["batch"])(frame)["y"].tolist() == ["b", "a"]


def test_an_unknown_category_is_named_and_fails_in_any_runtime():
    session = converted(c.tabular())
    with pytest.raises(ir2onnx.Error, match=r"(?s)no category `peer` for `fruit`.*mean `pear`"):
        session(fruit="peer", size=1, shelf=1)
    with pytest.raises(ir2onnx.Error, match="`fruit` must be a string"):
        session(fruit=3, size=1, shelf=1)
    feeds = {"fruit": np.array(["peer"]), "size": np.ones(1), "shelf": np.ones(1, np.int64)}
    with pytest.raises(Exception, match="out of data bounds"):
        onnxruntime.InferenceSession("m.onnx").run(None, feeds)
