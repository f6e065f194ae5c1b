"""ONNX Runtime's Core ML provider, against the interpreter, Core ML and the target's warnings."""

import warnings

import onnxruntime
import pytest

import ir2onnx
from tests.support.core_ml import assert_outputs_match, mb, noise, predict, save_program


def convolutional(x):
    x = mb.conv(x=x, weight=noise(4, 3, 3, 3, seed=1) / 5, bias=noise(4, seed=2), pad_type="same")
    x = mb.max_pool(x=mb.relu(x=x), kernel_sizes=[2, 2], strides=[2, 2], pad_type="valid")
    x = mb.reduce_mean(x=x, axes=[2, 3])
    return mb.softmax(x=mb.linear(x=x, weight=noise(5, 4, seed=3)))


def attention(x):
    normed = mb.layer_norm(x=x, axes=[-1], gamma=noise(8, seed=1), beta=noise(8, seed=2))
    q, k, v = (mb.linear(x=normed, weight=noise(8, 8, seed=seed) / 4) for seed in (3, 4, 5))
    weights = mb.softmax(x=mb.mul(x=mb.matmul(x=q, y=k, transpose_y=True), y=8**-0.5))
    return mb.add(x=x, y=mb.gelu(x=mb.matmul(x=weights, y=v)))


def decomposed(x):
    """The provider has none of these operators."""
    x = mb.space_to_depth(x=x, block_size=2)
    return mb.minimum(x=mb.abs(x=x), y=mb.floor(x=x))


MODELS = {convolutional: (1, 3, 8, 8), attention: (1, 6, 8), decomposed: (1, 2, 4, 4)}


@pytest.fixture(scope="module", params=MODELS, ids=lambda body: body.__name__)
def model(request, tmp_path_factory):
    feeds = {"x": noise(*MODELS[request.param])}
    return save_program(tmp_path_factory.mktemp("model"), request.param, feeds), feeds


def start_without_fallback(path):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [("CoreMLExecutionProvider", {"ModelFormat": "MLProgram"})]
    return onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=False)


def test_matches_core_ml(model):
    source, feeds = model
    with ir2onnx.load(source, "coreml") as session:
        assert_outputs_match(session(feeds), predict(source, feeds))


def test_matches_the_interpreter(model):
    source, feeds = model
    report = ir2onnx.verify(source, inputs=feeds, provider="coreml")
    assert report, str(report)


def test_a_model_without_warnings_is_taken_whole(model, tmp_path):
    source, _ = model
    path = tmp_path / "model.onnx"
    with warnings.catch_warnings(action="error", category=UserWarning):
        ir2onnx.convert(source, path, target="coreml")
        ir2onnx.load(path, "coreml").close()
    assert "CoreMLExecutionProvider" in start_without_fallback(path).get_providers()


def test_a_node_that_is_warned_of_runs_on_the_cpu(tmp_path):
    feeds, path = {"x": noise(2, 3)}, tmp_path / "model.onnx"
    source = save_program(tmp_path, lambda x: mb.atan(x=mb.relu(x=x)), feeds)
    with pytest.warns(UserWarning, match="Atan"):
        ir2onnx.convert(source, path, target="coreml")
    with pytest.raises(Exception, match="fallback to CPU EP"):
        start_without_fallback(path)
    with pytest.warns(UserWarning, match="to the CPU: 1 Atan"):
        session = ir2onnx.load(path, "coreml")
    with session:
        assert_outputs_match(session(feeds), predict(source, feeds))
