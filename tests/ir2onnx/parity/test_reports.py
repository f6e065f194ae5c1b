"""The JSON, JUnit and HTML forms of a check."""

import json
import math
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ir2onnx
from ir2onnx.parity import check
from tests.support.front import ROOT, invoke, onnx_file, saved
from tests.support.parity import mil

FIXTURE = Path(__file__).with_name("verify_report.json")
MARKUP = "<script>alert(1)</script> ]]> \x1b[31m &amp;"
SOURCE = mil(
    "tensor<fp32, [2]> x",
    "tensor<fp32, [2]> size = abs(x = x)",
    f'tensor<fp32, [2]> y = relu(x = size)[name = string("{MARKUP}")]',
    outputs="size, y",
)
WRONG = """g (float[2] x) => (float[2] size, float[2] y) <float[2] e = {0, 0.5}>
    { size = Abs(x) y = Add(size, e) }"""


@pytest.fixture
def words():
    return ["verify", saved("a&b.mil", SOURCE), onnx_file(WRONG), "--input", "x=3,-4"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_json_equals_the_stored_report(words):
    found = json.loads(invoke(*words, "--json").out, parse_float=lambda x: float(f"{float(x):.3g}"))
    assert found == json.loads(FIXTURE.read_text("utf-8"))


def test_the_docs_name_every_key():
    stored = json.loads(FIXTURE.read_text("utf-8"))
    run, text = stored["runs"][0], (ROOT / "docs/json.md").read_text("utf-8")
    keys = {*stored, *run, *run["outputs"][0], *stored["divergence"]}
    assert {key for key in keys if f"`{key}`" not in text} == set()


def test_the_python_report_matches_the_command(words):
    report = ir2onnx.verify("a&b.mil", "plain.onnx", inputs={"x": [3, -4]})
    assert (bool(report), report.ok) == (False, False)
    assert str(report) + "\n" == invoke(*words).out
    assert report.to_dict()["divergence"] == invoke(*words, "--json").document["divergence"]
    assert "\x1b" not in str(report)


def table_row(got, want, **limits):
    source = saved("copy.mil", mil("tensor<fp32, [?]> x", "tensor<fp32, [?]> y = identity(x = x)"))
    report = ir2onnx.verify(source, inputs={"x": got}, expected={"y": want}, **limits)
    return re.split("  +", str(report).splitlines()[2].strip())


def test_the_table_shows_the_worst_error_beside_its_own_limit():
    limits = {"rtol": 0.01, "atol": 0.125}
    # The first error is the largest, and the second the largest in proportion to its value.
    assert table_row([1002, 0.0625, 12.7], [1000, 0.001, 12.5], **limits)[2:] == [
        *("0.2", "0.25", "0", "0", "ok")
    ]
    assert table_row([1002, 0.5], [1000, 0], **limits)[2:4] == ["0.5", "0.12"]
    assert table_row([3, 4.5], [3, 4], min_snr=19)[1:4] == ["20.0", "0.5", "SNR 19 dB"]
    assert table_row([3, 4.501], [3, 4], min_snr=20)[-1] == "FAILED: the SNR is 19.9 dB, below 20"


@pytest.mark.filterwarnings("ignore:.*holds a NaN")
@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([math.nan, math.nan], "not compared: no value is finite"),
        ([math.nan, 1], "ok: the NaNs are expected too"),
    ],
)
def test_a_row_with_nans_says_so(values, verdict):
    assert table_row(values, values)[-1] == verdict


def test_junit(words):
    assert invoke(*words, "--junit", "r.xml").status == 1
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert [case.find("failure") is None for case in suite] == [True, False, False]
    assert (suite[2].get("file"), suite[2].get("line")) == ("a&b.mil", "4")
    assert "<script>" in suite[2].find("failure").text

    assert invoke(*words, "--junit", "r.xml", "--atol", 1).status == 0
    assert ElementTree.parse("r.xml").getroot().get("failures") == "0"


def test_html(words):
    assert invoke(*words, "--html", "r.html").status == 1
    page = Page("r.html")
    assert "<script>alert(1)</script> ]]> ?[31m &amp;" in page.text
    assert "size = abs(x = x)" in page.text
    assert not any(tag in ("script", "link") or "src" in found for tag, found in page.tags)
    dots = [found for tag, found in page.tags if tag == "circle"]
    assert [dot.get("class") for dot in dots] == [None, "fault"]
    assert float(dots[1]["cy"]) < float(dots[0]["cy"])
    links = [found["href"] for tag, found in page.tags if tag == "a"]
    assert links == [f"#{found['id']}" for _, found in page.tags if "id" in found]


def test_the_plot_keeps_values_that_fusion_has_reshaped():
    layer = "bias = tensor<fp32, [2]>([1, 2]), weight = tensor<fp32, [2, 2]>([[1, 2], [3, 4]])"
    text = mil(
        "tensor<fp32, [2, 3, 2]> x",
        f"tensor<fp32, [2, 3, 2]> a = linear({layer}, x = x)",
        "tensor<fp32, [2, 3, 2]> inner = tanh(x = a)",
        f"tensor<fp32, [2, 3, 2]> y = linear({layer}, x = inner)",
    )
    assert ir2onnx.verify(saved("rows.mil", text), html="r.html")
    assert "inner, line 4" in Page("r.html").text


def test_a_failure_leaves_an_earlier_report_whole(words, monkeypatch):
    def full(result):
        raise OSError(28, "No space left on device")

    saved("r.html", "earlier")
    monkeypatch.setattr(check, "html_page", full)
    assert invoke(*words, "--html", "r.html").status == 2
    assert Path("r.html").read_text() == "earlier"
    assert {path.name for path in Path().iterdir()} == {"a&b.mil", "plain.onnx", "r.html"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["bad.mil"], "wobble"),
        (["absent.mil"], "absent.mil"),
        (["good.mil", "absent.onnx"], "absent.onnx"),
        (["good.mil", "--rtol", "-1"], "not negative"),
        (["good.mil", "--rtol", "tight"], "write a number"),
        (["good.mil", "--precision", "fp12"], "fp12"),
        (["good.mil", "--wobble"], "--wobble"),
        (["good.mil", "--input-shape", "x=1,?!,2"], "--input-shape"),
        ([], "SOURCE"),
    ],
)
def test_junit_holds_the_error_that_stops_a_check(words, cause):
    saved("good.mil", SOURCE)
    saved("bad.mil", SOURCE.replace("abs(", "wobble("))
    assert invoke("verify", "good.mil", "--junit", "r.xml").status == 0
    assert invoke("verify", *words, "--junit", "r.xml").status == 2
    root = ElementTree.parse("r.xml").getroot()
    assert (root.get("tests"), root.get("errors")) == ("1", "1")
    assert cause in root.find("testsuite/testcase/error").text


@pytest.mark.parametrize("name", ["bad.mil", "w.params"])
def test_the_error_never_replaces_an_input(name):
    saved("w.params", "weights")
    saved("bad.mil", "program(")
    before = Path(name).read_bytes()
    assert invoke("verify", "bad.mil", "--junit", name).status == 2
    assert Path(name).read_bytes() == before
