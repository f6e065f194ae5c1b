"""Faults planted in the lowering, a pass, a file or the precision must be found and placed."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import ir2onnx
import mil2onnx.lower
import relay2onnx.lower
from ir2onnx.parity.diagnosis import divergence as tracing
from ir2onnx.sessions import providers
from ir2onnx.sessions.runner import Runner
from ir2onnx.sources import dynamic_dims
from onnxgen import pipeline
from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes.driver import make_dynamic
from onnxgen.ir.graph import Value
from onnxgen.rewriting.rules import rule
from tests.support.front import invoke, saved
from tests.support.graphs import normal
from tests.support.parity import line_of, mil, relay

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: (RANDOM.standard_normal(shape) / 3).astype(np.float32)
    for name, shape in {"w1": (12, 12), "b1": 12, "w2": (12, 12), "b2": 12}.items()
}
CONSTANTS = [
    f"{name} = const()[val = tensor<fp32, {list(array.shape)}>({array.tolist()})]"
    for name, array in WEIGHTS.items()
]
NETWORKS = {
    "mil": mil(
        "tensor<fp32, [2, 3, 12]> x",
        *(
            f"tensor<fp32, {list(array.shape)}> {text}"
            for text, array in zip(CONSTANTS, WEIGHTS.values(), strict=True)
        ),
        "tensor<fp32, [2, 3, 12]> a = linear(bias = b1, weight = w1, x = x)",
        "tensor<fp32, [2, 3, 12]> b = tanh(x = a)",
        "tensor<fp32, [2, 3, 12]> c = linear(bias = b2, weight = w2, x = b)",
        "tensor<fp32, [2, 3, 12]> d = sigmoid(x = c)",
        "tensor<fp32, [2, 3, 12]> y = mul(x = d, y = x)",
    ),
    "relay": relay(
        "%x: Tensor[(6, 12), float32], %w1: Tensor[(12, 12), float32], %b1: Tensor[(12), float32], "
        "%w2: Tensor[(12, 12), float32], %b2: Tensor[(12), float32]",
        "nn.dense(%x, %w1, units=None)",
        "add(%0, %b1)",
        "tanh(%1)",
        "nn.dense(%2, %w2, units=None)",
        "add(%3, %b2)",
        "sigmoid(%4)",
        "multiply(%5, %x)",
    ),
}
LOWERINGS = {"mil": mil2onnx.lower.op, "relay": relay2onnx.lower.op}
ROOTS = {
    "mil": mil(
        "tensor<fp16, [4]> x",
        "tensor<fp16, [4]> size = abs(x = x)",
        "tensor<fp16, [4]> square = mul(x = size, y = x)",
        "tensor<fp16, [4]> y = sqrt(x = square)",
    ),
    "relay": relay("%x: Tensor[(4), float16]", "abs(%x)", "multiply(%0, %x)", "sqrt(%1)"),
}


@pytest.fixture(params=NETWORKS)
def kind(request):
    return request.param


@pytest.fixture
def network(kind):
    """The words that name the source."""
    np.savez("weights.npz", **WEIGHTS)
    weights = ["--weights", "weights.npz"] if kind == "relay" else []
    return [saved(f"net.{kind}", NETWORKS[kind]), *weights]


def divergence(*words):
    result = invoke("verify", *words, "--json")
    assert (result.status, result.document["ok"]) == (1, False)
    return result.document["divergence"]


def misdefine(monkeypatch, kind, name):
    def wrong(b: Builder, x: Value) -> Value:
        return b.Softsign(x)

    monkeypatch.setitem(LOWERINGS[kind]._versions, name, {0: wrong})


def test_the_right_conversion_passes(network):
    assert invoke("convert", *network, "-o", "net.onnx").status == 0
    assert invoke("verify", *network).status == 0
    assert invoke("verify", *network, "net.onnx").status == 0


@pytest.mark.parametrize("flags", [[], ["--no-optimize"], ["--precision", "fp16"]])
@pytest.mark.parametrize("weight", ["w1", "w2", "b2"])
def test_a_changed_weight(kind, network, weight, flags):
    invoke("convert", *network, "-o", "net.onnx", *flags)
    model = onnx.load("net.onnx")
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor).copy()
        if array.size == WEIGHTS[weight].size and np.allclose(
            np.sort(array, None), np.sort(WEIGHTS[weight], None), atol=1e-3
        ):
            array.flat[5] += 1
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    onnx.save(model, "net.onnx")
    found = divergence(*network, "net.onnx")
    use = f"= {weight}," if kind == "mil" else f", %{weight}{',' if weight[0] == 'w' else ')'}"
    assert (found["blame"], found["line"]) == ("model", line_of(NETWORKS[kind], use))
    assert f"in 1 of {WEIGHTS[weight].size} values" in found["message"]


@pytest.mark.parametrize("named", [True, False])
def test_a_changed_node(kind, network, named):
    invoke("convert", *network, "-o", "net.onnx", "--no-optimize")
    model = onnx.load("net.onnx")
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Tanh", "Softsign")
        node.name = node.name if named else ""
    onnx.save(model, "net.onnx")
    found = divergence(*network, "net.onnx")
    assert (found["blame"], found["line"]) == ("model", line_of(NETWORKS[kind], "tanh("))


def test_a_model_of_another_source_is_placed_between_two_lines():
    calls = ["abs(%x)", "nn.relu(%0)", "negative(%1)", "exp(%2)", "add(%3, %x)"]
    saved("ours.relay", relay("%x: Tensor[(4), float32]", *calls))
    model = ir2onnx.convert("ours.relay", optimize=False)
    negation = next(node for node in model.graph.node if node.op_type == "Neg")
    negation.op_type, negation.name, negation.output[0] = "Identity", f"{negation.name}#1", "other"
    next(node for node in model.graph.node if node.op_type == "Exp").input[0] = "other"
    onnx.save(model, "theirs.onnx")
    found = divergence("ours.relay", "theirs.onnx")
    assert (found["line"], found["message"][-12:]) == (5, "lines 4 to 5")


@pytest.mark.parametrize("batch_bytes", [1, tracing.BATCH_BYTES])
@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_a_wrong_lowering(kind, network, name, batch_bytes, monkeypatch):
    misdefine(monkeypatch, kind, name)
    monkeypatch.setattr(tracing, "BATCH_BYTES", batch_bytes)
    found = divergence(*network)
    assert (found["blame"], found["op"], found["file"]) == ("lowering", name, f"net.{kind}")
    assert found["line"] == line_of(NETWORKS[kind], f"{name}(")


def test_a_loop_that_diverges_is_not_surely_our_bug(monkeypatch):
    misdefine(monkeypatch, "relay", "tanh")
    text = """def @main(%x: Tensor[(4), float32]) {
      let %loop = fn (%i: int32, %h: Tensor[(4), float32]) {
        if (less(%i, 3)) { %loop(add(%i, 1), tanh(%h)) } else { %h }
      };
      %loop(0, %x)
    }"""
    found = divergence(saved("loop.relay", text))
    assert (found["blame"], found["op"]) == ("lowering", "while")
    assert "by rounding alone" in found["hint"]


def test_a_wrong_lowering_of_the_last_statement(monkeypatch):
    misdefine(monkeypatch, "relay", "tanh")
    text = relay("%x: Tensor[(4), float32]", "negative(%x)", "tanh(%0)")
    found = divergence(saved("last.relay", text))
    assert (found["blame"], found["line"]) == ("lowering", 3)


@pytest.mark.parametrize("flags", [[], ["--precision", "fp16"]])
def test_a_wrong_fusion(kind, network, flags, monkeypatch):
    @rule("Sigmoid")
    def harden_sigmoid(b, node):
        return b.HardSigmoid(node[0])

    monkeypatch.setattr(pipeline, "SIMPLIFY", [*pipeline.SIMPLIFY, harden_sigmoid])
    found = divergence(*network, *flags)
    assert (found["blame"], found["rule"]) == ("pass", "harden_sigmoid")
    assert found["line"] == line_of(NETWORKS[kind], "sigmoid(")
    assert invoke("verify", *network, "--no-optimize").status == 0


def test_a_fault_of_the_runtime(network, monkeypatch):
    step = Runner.step
    monkeypatch.setattr(Runner, "step", lambda *a: {n: y * 1.01 for n, y in step(*a).items()})
    assert divergence(*network)["blame"] == "runtime"


@pytest.mark.parametrize(("x", "event"), [(300, "overflows"), (1e-4, "vanishes")])
def test_a_value_that_leaves_the_range_of_fp16(kind, x, event):
    words = [saved(f"root.{kind}", ROOTS[kind]), "--input", f"x={x},{x},{x},{x}"]
    line = line_of(ROOTS[kind], " mul")
    found = divergence(*words, "--precision", "source")
    assert (found["blame"], found["line"]) == ("precision", line)
    assert event in found["message"]

    widened = invoke("verify", *words, "--json")
    (warning,) = widened.document["warnings"]
    assert (widened.status, warning["line"]) == (0, line)
    assert event in warning["message"]


def test_a_harmless_overflow_is_passed_over():
    text = mil(
        "tensor<fp16, [4]> x",
        "tensor<fp16, [4]> mask = mul(x = x, y = fp16(-1000))",
        "tensor<fp16, [4]> gate = exp(x = mask)",
        "tensor<fp16, [4]> kept = add(x = gate, y = x)",
        "tensor<fp16, [4]> square = mul(x = kept, y = x)",
        "tensor<fp16, [4]> y = sqrt(x = square)",
    )
    words = [saved("mask.mil", text), "--precision", "source", "--input"]
    assert invoke("verify", *words, "x=1,2,3,100").status == 0
    assert divergence(*words, "x=1,2,3,300")["value"] == "square"


def test_an_overflow_in_a_model_without_source_names():
    saved("root.mil", ROOTS["mil"])
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> '
        "g (float16[4] x) => (float16[4] y) { s = Mul(x, x) y = Sqrt(s) }"
    )
    onnx.save(model, "other.onnx")
    assert ir2onnx.verify("root.mil", "other.onnx", inputs={"x": [1, 2, 3, 4]})
    assert divergence("root.mil", "other.onnx", "--input", "x=1,2,3,300")["value"] == "square"


def test_a_loss_of_precision():
    text = relay(
        "%x: Tensor[(64), float16]",
        "negative(%x)",
        "add(%0, 1000f16)",
        "reverse(%1, axis=0)",
        "subtract(%2, 1000f16)",
    )
    words = [saved("cancel.relay", text), "--precision", "source", "--no-optimize", "--json"]
    (warning,) = invoke("verify", *words).document["warnings"]
    assert (warning["line"], warning["message"].split()[0]) == (3, "rounding")


def test_a_warning_about_fp16_is_given_once_for_all_runs():
    text = relay("%x: Tensor[(?), float16]", "abs(%x)", "multiply(%0, 60000f16)", "sqrt(%1)")
    document = invoke("verify", saved("large.relay", text), "--json").document
    assert (len(document["runs"]), len(document["warnings"])) == (3, 1)


@pytest.mark.parametrize("flags", [["--precision", "fp16"], ["--quantize", "int8"]])
def test_a_bar_that_only_fp32_meets(flags):
    np.savez("wide.npz", w=RANDOM.standard_normal((128, 128), np.float32))
    parameters = "%x: Tensor[(16, 128), float32], %w: Tensor[(128, 128), float32]"
    text = relay(parameters, "nn.dense(%x, %w, units=None)", "nn.relu(%0)")
    words = [saved("wide.relay", text), "--weights", "wide.npz", *flags]
    assert invoke("verify", *words).status == 0
    found = divergence(*words, "--min-snr", 100)
    assert (found["blame"], found["line"]) == ("precision", 2)


@pytest.mark.parametrize("precision", ["source", "fp32"])
def test_a_wrong_provider_is_not_taken_for_rounding(monkeypatch, precision):
    class Device(onnxruntime.InferenceSession):
        """The CPU under another name, where it takes each Relu for an Abs."""

        def __init__(self, model, config, providers, enable_fallback):
            self.names = [name for name, _ in providers]
            model = onnx.load_from_string(model if isinstance(model, bytes) else model.read_bytes())
            for node in model.graph.node:
                if node.op_type == "Relu" and self.names == ["CoreMLExecutionProvider"]:
                    node.op_type = "Abs"
            super().__init__(model.SerializeToString(), providers=["CPUExecutionProvider"])

        def get_providers(self):
            return self.names

        def get_provider_graph_assignment_info(self):
            return []

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CoreMLExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Device)
    monkeypatch.setattr(providers, "InferenceSession", Device)
    text = mil(
        "tensor<fp16, [4]> x",
        "tensor<fp16, [4]> twice = add(x = x, y = x)",
        "tensor<fp16, [4]> y = relu(x = twice)",
    )
    flags = ["--provider", "coreml", "--precision", precision, "--input", "x=1,-2,3,-4"]
    found = divergence(saved("relu.mil", text), *flags)
    assert (found["blame"], found["value"]) == ("runtime", "y")
    assert "the coreml provider is to blame" in found["message"]


ROOT_OF_X = mil(
    "tensor<fp32, [2]> x",
    "tensor<fp32, [2]> twice = add(x = x, y = x)",
    "tensor<fp32, [2]> root = sqrt(x = twice)",
    "tensor<fp32, [2]> y = add(x = root, y = x)",
)


def test_an_output_of_nans_names_the_line_that_makes_them():
    found = divergence(saved("root.mil", ROOT_OF_X), "--input", "x=-1,-2")
    assert (found["blame"], found["value"], found["line"]) == ("source", "root", 4)


@pytest.mark.parametrize(("x", "line", "text"), [(-1, 4, "`root`"), (np.nan, 3, "input `x`")])
def test_some_nans_are_a_warning_at_their_line(x, line, text):
    np.savez("in.npz", x=[x, 2.0])
    result = invoke("verify", saved("root.mil", ROOT_OF_X), "--inputs", "in.npz", "--json")
    (warning,) = result.document["warnings"]
    assert (result.status, warning["line"]) == (0, line)
    assert text in warning["message"]


def test_a_nan_of_the_model_alone_is_placed():
    model = ir2onnx.convert(saved("root.mil", ROOT_OF_X), optimize=False)
    next(node for node in model.graph.node if node.op_type == "Sqrt").op_type = "Asin"
    onnx.save(model, "m.onnx")
    result = invoke("verify", "root.mil", "m.onnx", "--input", "x=0,2", "--json")
    (warning,) = result.document["warnings"]
    assert (result.status, warning["line"]) == (1, 4)
    assert "first value of the model to hold a NaN" in warning["message"]


@pytest.mark.parametrize(
    ("batch", "flags", "blame"),
    [
        (1, {}, "precision"),
        (3, {"free": "batch"}, "precision"),
        (3, {"input_shape": {"x": [3, 64]}}, "unknown"),
    ],
)
def test_amplified_rounding_is_not_blamed_on_the_lowering_at_any_size(batch, flags, blame):
    """Each sine of nine times its operand magnifies an error, until nothing is left."""
    calls = ["multiply(%x, 9f)"]
    for index in range(0, 40, 2):
        calls += [f"sin(%{index})", f"multiply(%{index + 1}, 9f)"]
    source = saved("chaos.relay", relay("%x: Tensor[(1, 64), float32]", *calls))
    report = ir2onnx.verify(source, inputs={"x": normal(batch, 64)}, **flags)
    assert report.to_dict()["divergence"]["blame"] == blame
    assert "a bug" not in str(report)


def test_a_wrong_lowering_is_placed_at_another_batch_size(monkeypatch):
    misdefine(monkeypatch, "relay", "tanh")
    source = saved("m.relay", relay("%x: Tensor[(1, 4), float32]", "tanh(%x)", "negative(%0)"))
    report = ir2onnx.verify(source, inputs={"x": normal(3, 4)}, free="batch")
    found = report.to_dict()["divergence"]
    assert (found["blame"], found["line"]) == ("lowering", 2)


def test_a_fault_that_only_other_sizes_show_is_blamed_on_them(monkeypatch):
    def mixing_rows(b, *arguments):
        outputs, sizes = make_dynamic(b, *arguments)
        return {name: b.CumSum(value, np.int64(0)) for name, value in outputs.items()}, sizes

    monkeypatch.setattr(dynamic_dims, "make_dynamic", mixing_rows)
    source = saved("m.relay", relay("%x: Tensor[(1, 4), float32]", "tanh(%x)"))
    report = ir2onnx.verify(source, inputs={"x": normal(3, 4)}, free="batch")
    assert "a dynamic dimension is to blame" in report.to_dict()["divergence"]["message"]
