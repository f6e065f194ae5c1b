"""Pictures and paths as the inputs of Python calls."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import ir2onnx
from ir2onnx.inputs.reader import InputReader
from irsource.errors import Diagnostics
from irsource.frontend import Port
from tests.support.front import X, Y, bundle, colour_classifier, invoke, saved

ORANGE, AS_BGR = (250, 120, 10), [[10, 120, 250]]


@pytest.fixture
def model():
    ir2onnx.convert(colour_classifier(), "m.onnx")
    return ir2onnx.load("m.onnx")


def warnings_of(model, *values):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for value in values:
            model(value)
    assert all((w.category, w.filename) == (ir2onnx.ModelWarning, __file__) for w in caught)
    return [str(warning.message) for warning in caught]


def test_a_picture_or_its_path_arrives_in_the_colour_order_of_the_model(model):
    picture = Image.new("RGB", (2, 2), ORANGE)
    picture.save("orange.png")
    for value in picture, picture.quantize(), "orange.png", Path("orange.png"):
        assert model(x=value)["y"].tolist() == AS_BGR
        assert ir2onnx.verify("colours.mlmodelc", inputs={"x": value}, expected={"y": AS_BGR})


def test_resizing_is_one_warning_however_many_pictures_and_sizes(model):
    for name, size in ("a.png", 5), ("b.png", 17):
        Image.new("RGB", (size, 3), ORANGE).save(name)
    assert warnings_of(model, "a.png", "b.png") == ["a.png is resized from 5x3 to 2x2 for `x`"]
    assert model("b.png")["y"].tolist() == AS_BGR


def test_values_between_0_and_1_are_one_warning(model):
    scaled = np.linspace(0, 1, 12).reshape(1, 3, 2, 2)
    assert warnings_of(model, scaled * 255, scaled * 0, Image.new("L", (2, 2), 1)) == []
    (warning,) = warnings_of(model, scaled, scaled / 2, scaled.tolist())
    assert "all values of `x` lie between 0 and 1, but an image input takes 0 to 255" in warning
    np.save("x.npy", scaled)
    np.savez("x.npz", x=scaled)
    for flags in ["--input", "x=x.npy"], ["--inputs", "x.npz"]:
        assert invoke("run", "m.onnx", *flags).err.count("between 0 and 1") == 1


def test_a_plain_tensor_takes_a_path_but_no_string_and_any_range():
    model = ir2onnx.load(bundle())
    np.save("x.npy", X)
    assert model(Path("x.npy"))["y"].tolist() == Y.tolist()
    assert warnings_of(model, np.full((2, 3), 0.5)) == []
    with pytest.raises(ir2onnx.Error, match="`x` must be float32"):
        model("x.npy")


def test_a_missing_or_damaged_picture_is_our_error(model):
    Image.effect_noise((64, 64), 50).save("whole.png")
    saved("cut.png", Path("whole.png").read_bytes()[:200])
    with pytest.raises(ir2onnx.Error, match=r"absent\.png: No such file"):
        model("absent.png")
    with Image.open("cut.png") as opened:
        for value in "cut.png", opened:
            with pytest.raises(ir2onnx.Error, match="cannot read the picture"):
                model(value)


def test_a_photo_is_turned_as_its_camera_recorded():
    port = Port("x", np.dtype("f"), (1, None, None), "image", color="GRAYSCALE")
    picture = Image.fromarray(np.array([[10, 20]], np.uint8))
    exif = picture.getexif()
    exif[ExifTags.Base.Orientation] = 6  # A quarter turn clockwise makes it upright.
    picture.save("photo.png", exif=exif)
    with Image.open("photo.png") as opened:
        for value in opened, "photo.png":
            assert InputReader([port]).read({"x": value}, Diagnostics())["x"].tolist() == [
                [[10], [20]]
            ]
