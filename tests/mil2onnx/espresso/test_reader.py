import json
import struct

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support import network_samples as samples
from tests.support.mil_files import load, write_tree
from tests.support.networks import (
    array,
    assert_close,
    description,
    espresso_files,
    header,
    run,
    saved,
    sized,
)  # fmt: skip

PICTURE = np.random.default_rng(0).uniform(0, 9, (1, 3, 2, 2))
X = np.arange(12.0).reshape(2, 2, 3) - 4


def assert_as_its_source(tmp_path, files):
    expected = run(saved(tmp_path, samples.classifier()), x=PICTURE)
    outputs = run(write_tree(tmp_path / "m.mlmodelc", files), x=PICTURE)
    assert_close(outputs["scores"], expected["scores"])
    assert outputs["label"].tolist() == expected["label"].tolist()


def test_a_compiled_classifier(tmp_path):
    assert_as_its_source(tmp_path, samples.compiled_classifier())


def test_early_compilers_keep_the_preprocessing_in_a_header(tmp_path):
    files = samples.compiled_classifier()
    graph = json.loads(files["model.espresso.net"])
    del graph["transform_params"]
    maps = (
        struct.pack("<Q", 1) + sized("x") + struct.pack("<f", v)
        for v in (1, 1, 0, -2, 0, 1, 0, 0.5)
    )
    assert_as_its_source(
        tmp_path,
        files | {"model.espresso.net": json.dumps(graph), "model/coremldata.bin": b"".join(maps)},
    )


def one_layer(entry, shape, blobs=()):
    layers = [{"bottom": "x", "top": "y", **entry}]
    return espresso_files(
        layers, {"x": X.shape, "y": shape}, description({"x": array(*X.shape)}, "y"), blobs
    )


NORMALIZED = (X - X.mean((1, 2), keepdims=True)) / np.sqrt(X.var((1, 2), keepdims=True) + 0.5)
SAME = {"type": "convolution", "C": 1, "K": 2, "Nx": 1, "Ny": 1, "n_groups": 1, "pad_mode": 1}
UNPADDED = {"pad_mode": 0, "pad_t": 0, "pad_b": 0, "pad_l": 0, "pad_r": 0, "stride_x": 2}
WIDER = {**UNPADDED, "type": "deconvolution", "K": 2, "Nx": 2, "Ny": 1, "blob_weights": 1}
POOL = {**UNPADDED, "type": "pool", "size_x": 2, "size_y": 2, "stride_y": 2, "top_shape_style": 0}


@pytest.mark.parametrize(
    ("entry", "blobs", "expected"),
    [
        ({"type": "activation", "mode": 7, "beta": 0}, [], X.clip(0, 1)),
        ({"type": "elementwise", "operation": 25, "alpha": -2}, [], X.clip(-2)),
        ({"type": "elementwise", "operation": 1, "alpha": 3}, [], 3 * X),
        ({"type": "slice", "axis": 0, "start": 1, "end": 3}, [], X[..., 1:]),
        ({"type": "transpose", "axis_w": 2, "axis_h": 0, "axis_k": 1, "axis_n": 3, "axis_seq": 4},
         [], X.transpose(1, 2, 0)),
        ({"type": "batchnorm", "C": 2, "training": 1, "training_instancenorm": 1,
          "training_eps": 0.5,
          "blob_batchnorm_params": 1},
         [np.float32([2, 1, 0, 0, 3, -1, 0, 0])], NORMALIZED * [[[2]], [[3]]] + [[[1]], [[-1]]]),
        ({"type": "activation", "mode": 2, "alpha": 0.25}, [], np.maximum(X, X / 4)),
        ({"type": "batchnorm", "C": 2, "blob_batchnorm_params": 1},
         [np.float32([2, 1, 3, 0.001, 3, -1, 0, 2])],
         np.stack([2000 * (X[0] - 3) + 1, 1.5 * X[1] - 1])),
        ({**WIDER, "C": 1, "n_groups": 1}, [np.float32([1, 0, 0, 1])],
         X.transpose(1, 2, 0).reshape(1, 2, 6)),
        ({**WIDER, "C": 2, "n_groups": 2, "pad_l": 1, "deconv_out_height": 2,
          "deconv_out_width": 5},
         [np.float32([1, 1, 2, 2])], (X * [[[1]], [[2]]]).repeat(2, 2)[..., 1:]),
        ({**POOL, "avg_or_max": 1, "top_shape_style": 2}, [], X[:, 1:, 1:]),
        ({**POOL, "avg_or_max": 1, "pad_l": 1}, [], X[:, 1:, ::2]),
        ({**POOL, "avg_or_max": 0, "pad_r": 1, "average_count_exclude_padding": 1}, [],
         np.array([[[-2, -0.5]], [[4, 5.5]]])),
        ({**POOL, "avg_or_max": 0, "pad_r": 1}, [], np.array([[[-2, -0.25]], [[4, 2.75]]])),
        ({**SAME, "fused_relu": 1, "weights": {"W_U8": 1, "per_ch_qscale": 3, "per_ch_qbias": 5}},
         [np.uint8([8, 0]), np.float32([0.5]), np.float32([-1])], (3 * X[:1] - X[1:]).clip(0)),
        ({**SAME, "blob_weights": 1, "has_biases": 1, "blob_biases": 3},
         [np.float32([1, 1]), np.float32([5, 7, 7, 7])], X[:1] + X[1:] + 5),
    ],
)  # fmt: skip
def test_layers(tmp_path, entry, blobs, expected):
    assert_close(
        run(write_tree(tmp_path, one_layer(entry, expected.shape, blobs)), x=X)["y"], expected
    )


def ranked(entry, shapes):
    layers = [{"bottom": "x", "top": ",".join(shapes), **entry}]
    described = description({"x": array(*X.shape)}, " ".join(shapes))
    files = espresso_files(layers, {"x": X.shape, **shapes}, described)
    table = json.loads(files["model.espresso.shape"])["layer_shapes"]
    table = {name: sizes | {"_rank": len(sizes)} for name, sizes in table.items()}
    return files | {"model.espresso.shape": json.dumps({"layer_shapes": table})}


@pytest.mark.parametrize(
    ("entry", "first", "second"),
    [
        ({"nd_axis": 2, "begin_0": 1, "begin_1": 2, "begin_2": 0}, X[..., :1], X[..., 1:]),
        ({"nd_axis": -3, "begin_0": 0, "begin_1": 0}, X[:1], X[1:]),
    ],
)
def test_a_split_has_sizes_or_equal_parts(tmp_path, entry, first, second):
    files = ranked({"type": "split_nd", **entry}, {"a": first.shape, "b": second.shape})
    outputs = run(write_tree(tmp_path, files), x=X)
    assert (outputs["a"].tolist(), outputs["b"].tolist()) == (first.tolist(), second.tolist())


def test_a_slice_squeezes_the_axes_of_its_mask(tmp_path):
    fields = {"begin": 0, "end": 0, "begin_mask": 1, "end_mask": 1}
    entry = {f"{k}_{axis}": v for k, v in fields.items() for axis in ("w", "h", "k", "n", "seq")}
    entry |= {"type": "general_slice", "begin_h": 1, "begin_mask_h": 0, "squeeze_mask_h": 1}
    assert_close(run(write_tree(tmp_path, ranked(entry, {"y": (2, 3)})), x=X)["y"], X[:, 1])


def test_all_that_is_unconfirmed_is_listed(tmp_path):
    files = samples.compiled_classifier(pad_mode=3, twist=1)
    files["model.espresso.net"] = files["model.espresso.net"].replace('"softmax"', '"lrn"')
    with pytest.raises(SourceError) as caught:
        load(write_tree(tmp_path, files))
    assert [(found.message, found.span.text) for found in caught.value.diagnostics] == [
        ("layer 0 `c` (convolution): `pad_mode` 3 is not confirmed", "convolution"),
        ("layer 0 `c` (convolution): unknown attribute `twist`", "convolution"),
        ("layer 3 `s` (lrn): this type is not confirmed", "lrn"),
    ]


def test_shapes_are_held_against_the_compilers(tmp_path):
    files = one_layer({"type": "slice", "axis": 0, "start": 1, "end": 3}, (2, 1, 3))
    with pytest.raises(SourceError, match=r"the compiler recorded \[1, 1, 2, 1, 3\]"):
        load(write_tree(tmp_path, files))


@pytest.mark.parametrize(
    ("name", "contents", "complaint"),
    [
        ("model.espresso.weights", None, "--missing-weights"),
        ("model.espresso.weights", bytes(8), "has no blob 1"),
        ("model.espresso.net", b"pbze\0\0", "LZFSE"),
        ("model.espresso.net", '{"layers": [', "not JSON"),
        ("model.espresso.net", '{"layers": [], "format_version": 300}', "version 300"),
        ("coremldata.bin", bytes(9), "ends too soon"),
    ],
)
def test_damaged_bundles(tmp_path, name, contents, complaint):
    files = samples.compiled_classifier() | {name: contents}
    with pytest.raises(SourceError, match=complaint):
        load(write_tree(tmp_path, {key: data for key, data in files.items() if data}))


def test_a_pipeline_without_metadata(tmp_path):
    files = {f"model0/{name}": data for name, data in samples.compiled_classifier().items()}
    files["coremldata.bin"] = header(202, description({"x": array()}, "label"))
    assert list(run(write_tree(tmp_path, files), x=PICTURE)) == ["label"]
