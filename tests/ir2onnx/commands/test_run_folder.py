"""`run` on a folder of inputs."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ir2onnx.commands.progress_bar import ProgressBars
from tests.support.front import COUNTER, FLEXIBLE, bundle, colour_classifier, invoke, saved
from tests.support.parity import mil


@pytest.fixture(autouse=True)
def pictures(scratch):
    Path("pets/more").mkdir(parents=True)
    Image.new("RGB", (4, 4), (200, 0, 0)).save("pets/a.png")
    Image.new("RGB", (9, 3), (0, 0, 90)).save("pets/b.BMP")
    Image.new("RGB", (2, 2), (0, 70, 0)).save("pets/more/a.png")
    saved("pets/._a.png", "hidden")


@pytest.mark.parametrize("flags", [["--input", "x=pets"], ["--inputs", "pets"]])
def test_each_picture_gets_a_line_and_moves_the_bar(flags, monkeypatch):
    seen = []
    monkeypatch.setattr(ProgressBars, "__call__", lambda self, *where: seen.append(where))
    result = invoke("run", colour_classifier(), *flags)
    assert [line.split() for line in result.out.splitlines()[:-1]] == [
        [str(Path("pets/a.png")), "200.0000", "red"],
        [str(Path("pets/b.BMP")), "90.0000", "blue"],
        [str(Path("pets/more/a.png")), "70.0000", "green"],
    ]
    assert (result.status, result.err.count("warning"), result.err.count("resized")) == (0, 1, 1)
    assert seen[-3:] == [("running", done, 3) for done in range(3)]


def test_a_damaged_picture_does_not_stop_the_rest():
    saved("pets/a.png", b"\x89PNG...")
    saved("pets/notes.txt", "")
    result = invoke("run", colour_classifier(), "--inputs", "pets", "-o", "out", "--json")
    bad, *good = result.document["results"]
    assert (result.status, len(result.document["errors"])) == (2, 1)
    assert "cannot read the picture" in bad["error"]
    assert "`notes.txt`" in result.err
    assert [each["top"][0]["label"] for each in good] == ["blue", "green"]
    assert np.load("out/more/a.png.npz")["y"].tolist() == [[0, 70, 0]]


def test_image_outputs_are_saved_as_pictures():
    kind = "tensor<fp32, [1, 3, 2, 2]>"
    source = bundle(text=mil(f"{kind} x", f"{kind} y = add(x = x, y = x)"), blob=None)
    image = {"name": "y", "type": "Image", "colorspace": "RGB", "isColor": "1"}
    saved(source / "metadata.json", json.dumps([{"outputSchema": [image]}]))
    assert invoke("run", source, "--inputs", "pets", "-o", "out").status == 0
    with Image.open("out/b.BMP.png") as picture:
        assert picture.getpixel((0, 0)) == (0, 0, 180)


def test_other_inputs_stay_and_states_start_anew():
    Path("arrays").mkdir()
    for number in 1, 2:
        np.save(f"arrays/{number}.npy", [number, 5])
    result = invoke("run", saved("m.mil", FLEXIBLE), "--input", "x=arrays", "--input", "gain=3")
    assert [line.split()[1:] for line in result.out.splitlines()[:2]] == [
        ["y", "[2]", "3", "15"],
        ["y", "[2]", "6", "15"],
    ]
    results = invoke("run", saved("m.mil", COUNTER), "--inputs", "arrays", "--json").document
    assert [each["outputs"][0]["values"] for each in results["results"]] == [[2, 10], [4, 10]]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--inputs pets -o pets/out", "lies in the folder of inputs"),
        ("--inputs pets -o out.npz", "-o must be a folder"),
        ("--input x=pets --input gain=pets", "only one input can be"),
        ("--input x=1,2 --inputs pets", "not clear which input"),
        ("--input gain=pets", "no value was given for `x`"),
        ("--input z=pets", "there is no input `z`"),
        ("--input x=empty", "is empty"),
    ],
)
def test_a_mistake_is_one_error(flags, cause):
    Path("empty").mkdir()
    result = invoke("run", saved("m.mil", FLEXIBLE), *flags.split())
    assert (result.status, result.err.count(cause), result.out) == (2, 1, "")


def test_a_table_gets_a_row_for_each_picture():
    Path("pets/more").rename("=more")
    assert invoke("run", colour_classifier(), "--inputs", "=more", "-o", "out.csv").status == 0
    rows = ["input file,y[blue],y[green],y[red]", f"'{Path('=more/a.png')},0.0,70.0,0.0"]
    assert Path("out.csv").read_text().splitlines() == rows
