import json
from pathlib import Path

import numpy as np
import pytest

import ir2onnx
from tests.support import classical as c
from tests.support import networks
from tests.support.front import invoke, saved

SCORES = c.model(300, c.linear([[1, 10]], [0]), {"size": c.DOUBLE, "Größe": c.INT})
VECTOR = c.model(300, c.linear([[1, 10]], [0]), {"x": networks.array(2)})


def run(source, text, *flags):
    model = source if isinstance(source, str) else networks.saved(Path(), source)
    return invoke("run", model, "--inputs", saved("in.csv", text), "-o", "out.csv", *flags)


def scores(source, text, *flags):
    result = run(source, text, *flags)
    assert result.status == 0, result.err
    return [float(line) for line in Path("out.csv").read_text().split()[1:]]


@pytest.mark.parametrize(
    "text",
    [
        "size,Größe\n1.5,2\n-3,0\n",
        ',Größe,note,size\r\n0,2,"a,\r\nb",1.5\r\n1,0,,-3\r\n,,,\r\n'.encode("utf-8-sig"),
        "size;Größe;\n1,5;2,0;\n-3;0;\n".encode("cp1252"),
        "size\tGröße\r\n1,5\t2\r\n-3\tFALSE\r\n".encode("utf-16"),
        'sep=,\n"size", "Größe"\r"1,5", 2\r\r-3, 0',
        "Prices by size, 2026\n\nSIZE ;Gro\u0308ße\n15e-1;2.0\n  \n\N{MINUS SIGN}3;0\n",
    ],
)
def test_files_as_people_save_them(text):
    assert scores(SCORES, text) == [21.5, -3]


@pytest.mark.parametrize(
    "text",
    [
        "x[1],x[0]\n2,1\n",
        "id,x_0,x_1\n7,1,2\n",
        ",0,1\n0,1,2\n",
        "1,2\n",
        'x\n"[1, 2]"\n',
        "a,b\n1,2\n",
    ],
)
def test_the_columns_of_an_array(text):
    assert scores(VECTOR, text) == [21]


@pytest.mark.parametrize(
    "text", ["id,good,bad\n1,2,\n2,,1\n", 'words\n"{""good"": 2}"\n"{""bad"": 1}"\n']
)
def test_the_columns_of_a_dictionary(text):
    assert scores(c.sentiment(), text) == [4, -1]


def test_an_empty_cell_is_a_missing_value():
    assert scores(c.forest(c.stump(0, missing=True)), "x\n1\n\nNA\n1\n") == [0, 1, 1, 0]
    assert "`y` is NaN in 1 row, first in row 2" in run(SCORES, "size,Größe\n1,1\n,1\n").err


@pytest.mark.parametrize("free", [[], ["batch"]])
def test_a_converted_model_takes_every_row(free):
    ir2onnx.convert(networks.saved(Path(), SCORES), "m.onnx", free=free)
    text = "size\n" + "\n".join(map(str, range(5000 if free else 3)))
    found = scores("m.onnx", text, "--input", "Größe=1")
    assert found == list(range(10, 5010 if free else 13))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('size,Größe\n"1,234",2\n', "in.csv:2: '1,234' in the column `size` is ambiguous"),
        ("size;Größe\n1,5;2\n1.234;2\n", "in.csv:3: '1.234' in the column `size` is ambiguous"),
        ("size,Größe\n3 kg,2\n", "'3 kg' in the column `size` is not a number"),
        ("size,Größe\n1,2.5\n", "'2.5' in the column `Größe` is not a whole number"),
        ("size,Größe\n1,\n", "'' in the column `Größe` is not a whole number"),
        ("size,Größe\n1,5,2\n", "in.csv:2: this row has 3 cells"),
        ("sizes,Größe\n1,2\n", "did you mean `sizes`"),
        ("size,size,Größe\n1,2,3\n", "several columns `size`"),
        ('size,Größe\n"1,2\n', "quotation marks"),
        ("size,Größe\n", "has no rows"),
        (b"PK\3\4\0\0\x81\x8d", "save the sheet as CSV"),
    ],
)
def test_bad_files_name_the_cause_and_leave_the_output_whole(text, complaint):
    saved("out.csv", "earlier")
    result = run(SCORES, text)
    assert (result.status, Path("out.csv").read_text()) == (2, "earlier")
    assert complaint in result.err


@pytest.mark.parametrize("label", ["=1+1", "+1", "-2+3", "@SUM(A1)", " =1"])
def test_a_label_that_starts_like_a_formula_stays_text(label):
    assert run(c.tabular([label, "groß"]), c.CSV).status == 0
    header, first, second = Path("out.csv").read_bytes().decode().splitlines()
    assert header == f"\ufeffy,p[{label}],p[groß]"
    assert (first.split(",")[0], second) == ("groß", f"'{label},1.0,0.0")


def test_verify_takes_a_table_and_samples_that_suit_the_model():
    source = networks.saved(Path(), c.tabular())
    assert (
        invoke("verify", source, "--inputs", saved("in.csv", c.CSV), "--free", "batch").status == 0
    )
    assert "--free batch" in invoke("verify", source, "--inputs", "in.csv").err
    assert invoke("verify", source).status == 0
    report = invoke("run", networks.saved(Path(), c.forest(c.stump(5000))), "--json").document
    assert 4900 < report["inputs"][0]["values"][0] < 5100


def test_strings_and_dictionaries_on_the_command_line():
    flags = ["--input", "fruit=Käse", "--input", "size=1", "--input", "shelf=9"]
    report = invoke("run", networks.saved(Path(), c.tabular()), *flags, "--json").document
    assert report["outputs"][1]["values"] == [0.5, 0.5]
    text = json.dumps({"good": 3, "x" * 300: 1})
    for given in text, saved("words.json", text):
        source = networks.saved(Path(), c.sentiment())
        assert invoke("run", source, "--input", f"words={given}", "-o", "out.npz").status == 0
        assert np.load("out.npz")["y"].tolist() == [6]


def test_a_point_between_semicolons_may_separate_thousands():
    assert "in.csv:3: '1.250' in the column `size` is ambiguous" in (
        run(SCORES, "size;Größe\n850;0\n1.250;0\n").err
    )
    assert scores(SCORES, "size;Größe\n8.5;0\n1.250;0\n") == [8.5, 1.25]
    assert scores(SCORES, "size,Größe\n850,0\n1.250,0\n") == [850, 1.25]


def test_an_unknown_category_is_named_with_its_line():
    result = run(c.tabular(), c.CSV.replace("Käse", "plum"))
    assert "in.csv:3: 'plum' in the column `fruit` is no category" in result.err
