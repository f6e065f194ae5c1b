"""The commands and the code that the manual shows, with a small classifier in ResNet-50's place."""

import io
import itertools
import json
import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from PIL import Image

import ir2onnx
from onnxgen.pipeline import STAGES
from tests.support import networks
from tests.support.front import EXAMPLES, ROOT, invoke, saved
from tests.support.graphs import normal
from tests.support.mil_files import message, package

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LABELS = ["red", "green", "blue"]
ORANGE, AZURE = (250, 120, 10), (10, 120, 250)
DECODER = """\
program(1.3)
{
    func main<ios18>(state<tensor<fp16, [1, 1]>> cache, tensor<int32, [1, 1]> token) {
        tensor<fp16, [1, 1]> old = read_state(input = cache);
        tensor<fp16, [1, 1]> new = cast(dtype = string("fp16"), x = token);
        tensor<fp16, [1, 1]> logits = add(x = old, y = new);
        write_state(data = logits, input = cache);
    } -> (logits);
}
"""


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(page):
    """Run the page's `ir2onnx` commands in order, and return their results."""
    lines = "".join(blocks(page, "sh")).splitlines()
    commands = [shlex.split(part, comments=True) for line in lines for part in line.split("&&")]
    results = [invoke(*words[1:]) for words in commands if words[0] == "ir2onnx"]
    assert results
    for result in results:
        assert result.status == 0, result.out + result.err
    return results


def execute(page, **names):
    exec("".join(blocks(page, "python")), names)
    return names


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def convolution(source, result, kernel, stride):
    outputs, inputs, *size = kernel.shape
    return networks.layer(
        "convolution",
        source,
        result,
        outputChannels=outputs,
        kernelChannels=inputs,
        kernelSize=size,
        stride=[stride, stride],
        weights=kernel.astype(np.float32),
    )


@pytest.fixture(autouse=True)
def examples(scratch):
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns("node_modules"))


@pytest.fixture
def classifier(scratch):
    """A model with the names of examples/web/export.py, which says a picture's strongest colour.

    Its layers pass the colours on, beside random channels that make them wide enough for int8.
    """
    first = normal(64, 3, 8, 8, seed=1) / 14 / 255
    first[:3] = np.eye(3)[..., None, None] / 64 / 255
    second = normal(64, 64, 3, 3, seed=2) / 24
    second[:3] = np.eye(3, 64)[..., None, None] / 9
    dense = {"inputChannels": 64, "outputChannels": 3, "weights": np.eye(3, 64, dtype=np.float32)}
    layers = [
        convolution("image", "a", first, 8),
        convolution("a", "b", second, 1),
        convolution("b", "c", second, 1),
        networks.layer("pooling", "c", "mean", type="avg", globalPooling=True),
        networks.layer("innerProduct", "mean", "logits", **dense),
        networks.layer("softmax", "logits", "probabilities"),
    ]
    inputs, outputs = {"image": networks.image(224, 224)}, "classLabel classLabel_probs"
    model = networks.network(
        layers, inputs, outputs, exact=False, stringClassLabels={"vector": LABELS}
    )
    model[2] |= {11: "classLabel", 12: "classLabel_probs"}
    package(Path("resnet50.mlpackage"), message(model))
    Image.new("RGB", (300, 200), ORANGE).save("cat.png")
    Path("photos").mkdir()
    colours = itertools.product([10, 120, 250], repeat=3)
    for index, colour in enumerate([AZURE, *colours]):
        Image.new("RGB", (224, 224), colour).save(f"photos/{index}.png")


def test_the_readme(classifier):
    assert re.search(r"classLabel +string \[1\] +red", follow("../README.md")[-1].out)
    assert execute("../README.md")["label"] == "red"


def test_serving_a_classifier(classifier):
    assert re.search(r"0\.png .*blue", follow("serve.md")[-1].out)
    app = execute("serve.md")["app"]

    def post(body):
        statuses = []
        request = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        answer = b"".join(app(request, lambda status, headers: statuses.append(status)))
        return *statuses, json.loads(answer)

    assert post(Path("photos/0.png").read_bytes()) == ("200 OK", {"label": "blue"})
    for body in b"", b"cat.png", Path("cat.png").read_bytes()[:100]:
        assert post(body)[0] == "400 Bad Request"


def test_speeding_a_model_up(classifier):
    follow("speed.md")
    assert "QLinearConv" in operators("fast.onnx")
    assert ir2onnx.load("fast.onnx")(image="photos/0.png")["classLabel"] == "blue"


def test_running_in_a_browser(classifier):
    follow("browser.md")
    assert json.loads(Path("examples/web/model.onnx.json").read_text())["labels"] == LABELS


def test_handing_a_model_to_a_vendor(classifier):
    follow("vendors.md")
    assert [entry.version for entry in onnx.load("npu.onnx").opset_import] == [13]
    assert np.load("expected.npz")["classLabel_probs"].argmax() == LABELS.index("red")
    assert {"QuantizeLinear", "Conv", "DequantizeLinear"} <= operators("npu-int8.onnx")


def test_checking_models_in_ci():
    follow("ci.md")
    assert len(list(ElementTree.parse("parity.xml").iter("testsuite"))) == 2
    assert len(list(Path("reports").glob("*.html"))) == 2
    execute("ci.md")["test_the_model"]()


def test_dynamic_dimensions(classifier):
    follow("sizes.md")
    assert ir2onnx.load("batched.onnx").inputs["image"].shape == (None, 3, 224, 224)


def test_commands():
    assert {result.err for result in follow("commands.md")} == {""}


def test_python():
    ir2onnx.convert(saved("decoder.mil", DECODER), "decoder.onnx")
    names = execute("apps.md", prompt=[1, 2])
    assert names["hidden"].shape == (1, 3, 4)
    assert names["decoder"].state["cache"].item() == 10
    assert names["logits"].item() == names["state"]["cache"].item() == 3


def test_the_architecture_lists_the_stages_in_order():
    section = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Stages")[1]
    assert re.findall(r"^\| `(\w+)`", section, re.M) == [stage.__name__ for stage in STAGES]


@pytest.mark.parametrize(
    "page",
    [
        *PAGES,
        ROOT / "CONTRIBUTING.md",
        ROOT / "CHANGELOG.md",
        *sorted(EXAMPLES.glob("*/README.md")),
    ],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / path if path else page).read_text("utf-8")
        titles = re.findall(r"^#+ (.*)", text.lower().replace(" ", "-").replace("#-", "# "), re.M)
        assert not anchor or anchor in titles, f"{path}#{anchor}"
