"""`convert` and `verify` on several sources."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import ir2onnx
from ir2onnx.commands.output_names import distinct_stems
from ir2onnx.sources import frontends
from tests.support.front import COUNTER, FLEXIBLE, X, Y, bundle, invoke, saved
from tests.support.parity import mil

# Every output is NaN, so the check fails.
NAN = mil(
    "tensor<fp32, [2]> x",
    "tensor<fp32, [2]> z = sub(x = x, y = x)",
    "tensor<fp32, [2]> y = real_div(x = z, y = z)",
)


@pytest.fixture
def sources():
    return [bundle("a.mlmodelc"), saved("broken.mil", COUNTER[:150]), saved("c.mil", FLEXIBLE)]


@pytest.fixture
def bug(monkeypatch):
    locate = frontends.locate
    monkeypatch.setattr(
        frontends,
        "locate",
        lambda path, *rest: 1 / 0 if path.name == "bug.mil" else locate(path, *rest),
    )
    return saved("bug.mil", COUNTER)


def table_of(result, rows):
    return [line.split()[0:3:2] for line in result.out.splitlines()[-rows - 1 : -1]]


def test_convert_goes_on_after_an_error_and_after_a_bug(sources, bug):
    result = invoke("convert", bug, *sources, "-o", "out/new")
    assert result.status == 3
    verdicts = [["BUG", "bug.mil"], ["ok", "a.mlmodelc"], ["ERROR", "broken.mil"], ["ok", "c.mil"]]
    assert table_of(result, 4) == verdicts
    assert result.out.endswith("2 of 4 sources ok\n")
    assert result.err.startswith("in bug.mil:\nerror: this is a bug in ir2onnx: ZeroDivisionError")
    assert sorted(path.name for path in Path("out/new").iterdir()) == ["a.onnx", "c.onnx"]
    assert ir2onnx.load("out/new/a.onnx")(X)["y"].tolist() == Y.tolist()
    assert invoke("convert", "c.mil").status == 0
    assert Path("c.onnx").read_bytes() == Path("out/new/c.onnx").read_bytes()


@pytest.mark.parametrize("command", [["convert", "-o", "out"], ["verify"]])
def test_json_is_one_document_that_holds_what_each_source_gives_alone(command, sources):
    result = invoke(*command, *sources, "--json")
    document = result.document
    assert (result.status, document["ok"]) == (2, False)
    first, second, _ = document["results"]
    assert [(each["source"], each["status"]) for each in document["results"]] == [
        ("a.mlmodelc", 0),
        ("broken.mil", 2),
        ("c.mil", 0),
    ]
    alone = invoke(command[0], sources[0], "--json").document
    assert set(first) == set(alone) - {"version"} | {"source", "status"}
    assert document["errors"] == second["errors"]
    assert second["errors"][0]["file"] == "broken.mil"


@pytest.mark.parametrize("flags", [[], ["-o", "m.onnx"], ["-o", "c.mil"]])
def test_convert_needs_a_folder(sources, flags):
    result = invoke("convert", *sources, *flags)
    assert (result.status, "-o FOLDER" in result.err) == (2, True)
    assert len(list(Path().iterdir())) == 3


def test_an_output_never_replaces_another_source():
    invoke("convert", saved("a.mil", COUNTER), saved("a.onnx", FLEXIBLE), "-o", ".")
    assert Path("a.onnx").read_text() == FLEXIBLE


@pytest.mark.parametrize(
    ("sources", "stems"),
    [
        ("a.mil b.mlpackage a.mil", "a b"),
        ("x/m.mlmodelc y/m.mlmodelc/model.mil y/n.mil", "x-m y-m n"),
        ("x/m.mlmodelc x/M.mlpackage", "m-mlmodelc M-mlpackage"),
        ("x/m.mil x/m.relay y/m.mil", "x-m-mil x-m-relay y-m"),
        ("p/x/m.mil q/x/m.mil m-2.mil", "m m-3 m-2"),
        ("x/m.mil y/m.mil z/x-m.relay", "x-m-mil y-m x-m-relay"),
        ("x/\xe9.mil y/e\u0301.mil", "x-\xe9 y-e\u0301"),
    ],
)
def test_no_two_sources_get_one_name(sources, stems):
    assert list(distinct_stems(list(map(Path, sources.split()))).values()) == stems.split()


def test_a_name_cannot_be_that_of_the_second_function_of_another():
    stems = distinct_stems([Path("chat.mil"), Path("chat.infer.mil")], without_dots=True)
    assert list(stems.values()) == ["chat", "chat_infer"]


def test_verify_writes_a_suite_and_a_page_for_each_source(sources, bug):
    everything = [*sources, saved("nan.mil", NAN), bug]
    result = invoke("verify", *everything, "--junit", "all.xml", "--html", "pages")
    assert result.status == 3
    assert [row[0] for row in table_of(result, 5)] == ["ok", "ERROR", "ok", "FAILED", "BUG"]
    root = ElementTree.parse("all.xml").getroot()
    assert [suite.get("name") for suite in root] == [f"ir2onnx verify {s}" for s in everything]
    assert [suite.get("failures") + suite.get("errors") for suite in root] == [
        "00",
        "01",
        "00",
        "10",
        "01",
    ]
    assert (root.get("failures"), root.get("errors")) == ("1", "2")
    assert sorted(path.name for path in Path("pages").iterdir()) == ["a.html", "c.html", "nan.html"]
    assert invoke("verify", "a.mlmodelc", "nan.mil").status == 1


def test_the_report_never_replaces_a_source_or_its_weights(sources):
    for target in Path("c.mil"), saved("c.params", b"weights"):
        before = target.read_bytes()
        assert invoke("verify", *sources, "--junit", target).status == 2
        assert target.read_bytes() == before


def test_the_second_of_two_arguments_is_a_model_only_if_it_is_onnx(sources):
    ir2onnx.convert("a.mlmodelc", "model.bin")
    assert invoke("verify", "a.mlmodelc", "model.bin", "--json").document["model"] == "model.bin"
    for name in "absent.onnx", saved("damaged.onnx", "?"):
        document = invoke("verify", "a.mlmodelc", name, "--json").document
        assert (document["ok"], "results" in document) == (False, False)
    assert invoke("verify", "a.mlmodelc", "c.mil").out.endswith("2 of 2 sources ok\n")
