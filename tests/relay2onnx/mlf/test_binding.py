"""Expected values come from NumPy, on the weights as they were before the build."""

import json
import shutil

import numpy as np
import pytest

import ir2onnx
from irsource.errors import SourceError
from tests.support.relay_builds import generated_c, graph_json, library
from tests.support.relay_files import params_bytes
from tests.support.relay_programs import program_text

RANDOM = np.random.default_rng(0)
X, A, B = (RANDOM.standard_normal(shape, np.float32) for shape in [(1, 4), (4, 4), (4, 4)])
U, V = RANDOM.standard_normal((2, 4), np.float32)
LAYERS = program_text(
    "%0 = tanh(nn.bias_add(nn.dense(%x, transpose(%a)), %u)); multiply(nn.dense(%0, %b), %v)",
    x=X,
    a=A,
    u=U,
    b=B,
    v=V,
)
EXPECTED = np.tanh(X @ A + U) @ B.T * V
GRAPH = graph_json(
    *("x", "p0", "p1", ("nn_dense_nn_bias_add_tanh", 0, 1, 2)),
    *("p2", "p3", ("nn_dense_multiply", 3, 4, 5)),
)
RENAMED = {"p0": A.T.copy(), "p1": U, "p2": B, "p3": V}
CONSTANTS = {
    "fused_nn_dense_constant": U,
    "fused_constant": A.T,
    "fused_nn_dense_constant_1": V,
    "fused_constant_1": B,
}
KERNELS = [
    ("nn_dense_add_tanh", [*CONSTANTS][:2], "x_buffer_var, sid_1"),
    ("nn_dense_multiply", [*CONSTANTS][2:], "sid_1, output_buffer_var"),
]


def run(source, tmp_path, x=X, **options):
    ir2onnx.convert(source, tmp_path / "m.onnx", **options)
    (result,) = ir2onnx.load(tmp_path / "m.onnx")(x=x).values()
    return result


def assert_gives(expected, source, tmp_path, x=X, **options):
    np.testing.assert_allclose(run(source, tmp_path, x, **options), expected, 1e-5, 1e-5)


def test_renamed_parameters_of_one_shape(tmp_path):
    root = library(tmp_path / "m", LAYERS, RENAMED, GRAPH)
    assert_gives(EXPECTED, shutil.make_archive(root, "tar", root), tmp_path)
    assert_gives(np.tanh(X @ A + U), root, tmp_path, outputs=["0"])


def test_a_text_with_the_deployed_graph_and_parameters(tmp_path):
    (tmp_path / "m.relay").write_text(LAYERS)
    (tmp_path / "graph.json").write_text(GRAPH)
    (tmp_path / "mod.params").write_bytes(params_bytes(RENAMED))
    assert_gives(EXPECTED, tmp_path / "m.relay", tmp_path, weights=tmp_path / "mod.params")


def test_constants_in_generated_c(tmp_path):
    root = library(tmp_path / "m", LAYERS, code=generated_c(CONSTANTS, KERNELS))
    assert_gives(EXPECTED, root, tmp_path)


def test_a_transpose_that_the_build_did_not_fold(tmp_path):
    graph = graph_json(
        *("x", "p0", ("transpose", 1), "p1", ("nn_dense_nn_bias_add_tanh", 0, 2, 3)),
        *("p2", "p3", ("nn_dense_multiply", 4, 5, 6)),
    )
    assert_gives(EXPECTED, library(tmp_path / "m", LAYERS, RENAMED | {"p0": A}, graph), tmp_path)


def test_like_branches_are_told_apart_by_their_users(tmp_path):
    body = "%0 = nn.dense(%x, %a); %1 = nn.dense(%x, %b); subtract(%0, %1)"
    graph = graph_json(
        "x", "p0", ("nn_dense", 0, 1), "p1", ("nn_dense_1", 0, 3), ("subtract", 4, 2)
    )
    root = library(tmp_path / "m", program_text(body, x=X, a=A, b=B), {"p0": B, "p1": A}, graph)
    assert_gives(X @ A.T - X @ B.T, root, tmp_path)


def test_blocked_weights_with_a_batch_norm_folded_in(tmp_path):
    image = RANDOM.standard_normal((1, 4, 1, 1), np.float32)
    body = "%0 = nn.conv2d(%x, %w); nn.batch_norm(nn.bias_add(%0, %u), %g, %b, %m, %v).0"
    text = program_text(body, x=image, w=A[..., None, None], u=U, g=V, b=U, m=V, v=U * U)
    scale = V / np.sqrt(U * U + 1e-5)
    blocked = (A * scale[:, None]).reshape(2, 2, 2, 2, 1, 1).transpose(0, 2, 4, 5, 3, 1)
    parameters = {"p0": blocked.copy(), "p1": ((U - V) * scale + U).reshape(1, 2, 1, 1, 2)}
    graph = graph_json(
        *("x", ("layout_transform", 0), "p0", "p1"),
        *(("nn_contrib_conv2d_NCHWc_add", 1, 2, 3), ("layout_transform_1", 4)),
    )
    expected = (A @ image.ravel() + U - V) * scale + U
    root = library(tmp_path / "m", text, parameters, graph)
    assert_gives(expected.reshape(1, 4, 1, 1), root, tmp_path, image)
    with pytest.raises(SourceError, match="folding changed the inner values"):
        run(root, tmp_path, image, outputs=["0"])


def test_a_packed_dense_weight(tmp_path):
    graph = graph_json("x", "p0", ("nn_contrib_dense_pack", 0, 1))
    packed = {"p0": A.reshape(2, 2, 4).transpose(0, 2, 1).copy()}
    root = library(tmp_path / "m", program_text("nn.dense(%x, %a)", x=X, a=A), packed, graph)
    assert_gives(X @ A.T, root, tmp_path)


def linked(text, kernel, target="c -keys=cpu"):
    kernels = [(kernel, ["fused_constant"], "x_buffer_var, output_buffer_var")]
    return {"text": text, "code": generated_c({"fused_constant": A}, kernels, target)}


DENSE = program_text("nn.dense(%x, %a)", x=X, a=A)
CONV = program_text("nn.conv2d(%x, %a)", x=X[..., None, None], a=A[..., None, None])
INPUTS = {"modules": {"default": {"memory": {"functions": {"main": [{"inputs": {"x": {}}}]}}}}}
DOUBTS = {
    "rewrote the operators": linked(DENSE, "nn_dense_fixed_point_multiply"),
    "was repacked": linked(DENSE, "nn_contrib_dense_pack"),
    "`nn.conv2d`, was repacked": linked(CONV, "nn_conv2d", "c -keys=arm_cpu,cpu"),
    "may have changed": linked(DENSE.replace("dense", "matmul"), "nn_matmul"),
    "but the text has": {"text": LAYERS, "parameters": RENAMED | {"p2": U}, "graph": GRAPH},
    "graph JSON is damaged": {"text": DENSE, "graph": GRAPH[:50], "about": json.dumps(INPUTS)},
    "no graph JSON or generated C": {"text": DENSE, "about": json.dumps(INPUTS)},
    "which of these parameters": {"text": DENSE},
    "fits 2 of the places": {
        "text": program_text("subtract(nn.dense(%x, %a), nn.dense(%x, %b))", x=X, a=A, b=B),
        "parameters": {"p0": A, "p1": B},
        "graph": graph_json("x", "p0", "p1", ("nn_dense", 0, 2), ("nn_dense_subtract", 0, 1, 3)),
    },
}


@pytest.mark.parametrize("reason", DOUBTS)
def test_a_weight_in_doubt_is_missing(reason, tmp_path):
    with pytest.raises(SourceError, match=f"(?s)default.relay:2:.*{reason}.*--weights"):
        run(library(tmp_path / "m", **DOUBTS[reason]), tmp_path)


def test_missing_weights_can_be_supplied_or_made_inputs(tmp_path):
    root = library(tmp_path / "m", **DOUBTS["was repacked"])
    np.savez(tmp_path / "w.npz", a=B)
    assert_gives(X @ B.T, root, tmp_path, weights=tmp_path / "w.npz")
    with pytest.warns(UserWarning, match="they become inputs"):
        ir2onnx.convert(root, tmp_path / "m.onnx", missing_weights="inputs")
    result = ir2onnx.load(tmp_path / "m.onnx")(x=X, a=B)["output_0"]
    np.testing.assert_allclose(result, X @ B.T, 1e-5, 1e-5)


def test_the_example_in_the_package_docstring(tmp_path):
    x, w, b = (RANDOM.standard_normal(shape, np.float32) for shape in [(1, 16), (32, 16), 32])
    text = program_text("nn.relu(nn.bias_add(nn.dense(%x, %w, units=32), %b))", x=x, w=w, b=b)
    graph = graph_json("x", "p0", "p1", ("nn_contrib_dense_pack_add_nn_relu", 0, 1, 2))
    packed = {"p0": w.reshape(4, 8, 16).transpose(0, 2, 1).copy(), "p1": b[None]}
    root = library(tmp_path / "built", text, packed, graph)
    assert_gives(np.maximum(x @ w.T + b, 0), root, tmp_path, x)
