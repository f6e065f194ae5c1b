"""--calibrate and --min-snr, as a user meets them."""

import json
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
from threadpoolctl import threadpool_limits

import ir2onnx
from tests.support import mil_files
from tests.support.decoders import Decoder
from tests.support.front import COUNTER, RELAY, bundle, colour_classifier, invoke, saved
from tests.support.graphs import normal
from tests.support.transformers import snr, weight, with_outliers

W = weight(128, 128)
LAYER = mil_files.text(
    "tensor<fp32, [16, 128]> x",
    f"tensor<fp32, [128, 128]> w = const()[val = {mil_files.blob('tensor<fp32, [128, 128]>')}];\n"
    "tensor<fp32, [16, 128]> y = linear(weight = w, x = x);",
)
INT8 = ("--quantize", "int8", "--calibrate", "samples")


def sample(seed):
    return {"x": with_outliers(normal(16, 128, seed=seed))}


@pytest.fixture
def source():
    for index in range(4):
        np.savez(saved(f"samples/{index}.npz", b""), **sample(index))
    return bundle(text=LAYER, blob=mil_files.weight_file(("fp32", W)))


def test_convert_says_what_it_reached(source):
    accuracy = invoke("convert", source, *INT8, "--json").document["accuracy"]
    x = sample(9)["x"]
    with ir2onnx.load("m.onnx") as session:
        assert accuracy["snr_db"]["y"] == pytest.approx(snr(session(x=x)["y"], x @ W.T), abs=1.5)
    assert accuracy.pop("speedup") > 0
    assert json.loads(onnx.load("m.onnx").metadata_props[0].value)["accuracy"] == accuracy
    assert accuracy | {"snr_db": 0} == {
        "snr_db": 0,
        "min_snr_db": None,
        "fitting_samples": 2,
        "held_out_samples": 2,
        "reduced_layers": 1,
        "float_layers": [],
    }
    summary = invoke("convert", source, *INT8, "--min-snr", "80")
    assert "on 2 held-out samples" in summary.out
    assert "float   1 of 1 layer: `y`" in summary.out
    assert "times that of fp32" in summary.out
    assert "every layer stays in float" in summary.err


def test_a_folder_a_list_and_a_generator_give_the_same_bytes(source):
    given = "samples", Path("samples").resolve(), [*map(sample, range(4))], map(sample, range(4))
    models = [ir2onnx.convert(source, quantize="int8", calibrate=each) for each in given]
    assert len({model.SerializeToString() for model in models}) == 1


@pytest.mark.parametrize("name", ["x", "features"])
def test_samples_may_have_either_name_of_a_renamed_input(source, name):
    options = {"quantize": "int8", "rename": {"x": "features"}}
    samples = [{name: sample(index)["x"]} for index in range(4)]
    from_folder = ir2onnx.convert(source, calibrate="samples", **options)
    assert ir2onnx.convert(source, calibrate=samples, **options) == from_folder


def test_a_repeated_sample_is_not_held_out_from_itself(source):
    once = ir2onnx.convert(source, quantize="int8", calibrate="samples")
    twice = map(sample, [0, 0, 1, 2, 1, 3, 2, 3])
    assert ir2onnx.convert(source, quantize="int8", calibrate=twice) == once
    with pytest.warns(ir2onnx.ModelWarning, match="the 3 calibration samples are all the same"):
        ir2onnx.convert(source, quantize="int8", calibrate=[sample(0)] * 3)


def test_fp16_after_a_fusion_was_tried_and_declined():
    decoder = Decoder(layers=1)
    source, samples = saved("m.mil", decoder.text()), [decoder.feeds(0, n) for n in (3, 4)]
    options = {"target": "web", "precision": "fp16", "calibrate": samples}
    assert ir2onnx.verify(source, inputs=decoder.feeds(0, 5), **options)


@pytest.mark.parametrize("calibrate", [None, "samples"])
def test_the_number_of_threads_does_not_change_the_bytes(source, calibrate):
    def converted(threads):
        with threadpool_limits(threads):
            return ir2onnx.convert(source, quantize="int8", calibrate=calibrate)

    assert converted(1) == converted(2)


def test_a_target_without_int8_reports_no_accuracy(source):
    document = invoke("convert", source, *INT8, "--target", "web", "--json").document
    assert document["accuracy"] is None
    assert "was not applied" in document["warnings"][0]["message"]


def test_files_as_people_save_them(source):
    clean = ir2onnx.convert(source, quantize="int8", calibrate="samples")
    saved("samples/.DS_Store", "\0")
    saved("samples/__MACOSX/._0.npz", "\0")
    saved("samples/notes.txt", "four samples")
    Path("samples/3.npz").unlink()
    np.save(saved("samples/more/3.npy", b""), sample(3)["x"].astype(np.float64))
    with pytest.warns(ir2onnx.ModelWarning, match="`notes.txt`, which ir2onnx does not read"):
        assert ir2onnx.convert(source, quantize="int8", calibrate="samples") == clean


def test_relay_with_a_dynamic_batch():
    text = RELAY.replace("%x: Tensor[(2, 3)", "%x: Tensor[(1, 128)").replace("(2, 3)", "(128, 128)")
    np.savez("weights.npz", w=W)
    options = {"weights": "weights.npz", "input_shape": {"x": "batch,128"}, "min_snr": 30}
    samples = ({"x": normal(rows, 128)} for rows in (20, 1, 7, 30))
    with ir2onnx.load(saved("m.relay", text), quantize="int8", calibrate=samples, **options) as run:
        x = normal(5, 128)
        assert 30 < snr(run(x=x)["output_0"], np.maximum(x @ W.T, 0)) < 60


@pytest.mark.parametrize("flags", [[], ["--split-states"]])
def test_a_state_starts_at_zero_unless_the_sample_gives_it(flags):
    np.savez(saved("samples/a.npz", b""), x=[1, 2])
    np.savez(saved("samples/b.npz", b""), x=[1, 2], total=[3, 4])
    words = "--precision", "fp16", "--calibrate", "samples", "--json", *flags
    found = invoke("convert", bundle(text=COUNTER, blob=None), *words).document
    assert list(found["accuracy"]["snr_db"]) == ["y"]


def test_pictures_give_one_warning_between_them():
    image = pytest.importorskip("PIL.Image")
    for index in range(3):
        image.new("RGB", (4, 4), (index, 9, 9)).save(saved(f"samples/{index}.PNG", b""))
    result = invoke("convert", colour_classifier(), *INT8)
    assert (result.status, result.err.count("is resized")) == (0, 1)


def test_sounds():
    text = mil_files.text("tensor<fp32, [1, 8]> audio", "tensor<fp32, [1, 8]> y = relu(x = audio);")
    for index in range(2):
        with wave.open(str(saved(f"samples/{index}.wav", b"")), "wb") as sound:
            sound.setparams((1, 2, 16000, 8, "NONE", ""))
            sound.writeframes(np.arange(8, dtype="<i2").tobytes())
    found = invoke("convert", bundle(text=text, blob=None), *INT8, "--json").document
    assert found["accuracy"]["held_out_samples"] == 1


def only(*kept):
    for path in Path("samples").iterdir():
        if path.stem not in kept:
            path.unlink()


def with_value(value):
    x = sample(0)["x"]
    x[2, 5] = value
    np.savez("samples/2.npz", x=x)


FAULTS = {
    "samples is empty": only,
    "samples holds no samples": lambda: (only(), saved("samples/a.mp3", "")),
    "holds 1 sample, which is too few": lambda: only("0"),
    "2.npz: `x` has the shape [128], but the model takes [16, 128]": lambda: np.savez(
        "samples/2.npz", x=normal(128)
    ),
    "2.npz: `x` has a NaN at [2, 5]": lambda: with_value(np.nan),
    "2.npz: `x` has an infinity at [2, 5]": lambda: with_value(np.inf),
    "2.npz: no value was given for `x`": lambda: np.savez("samples/2.npz", normal(16, 128)),
    "cannot read": lambda: saved("samples/2.npz", "cut off"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_samples_are_named_and_nothing_is_written(source, message):
    FAULTS[message]()
    result = invoke("convert", source, *INT8)
    assert (result.status, Path("m.onnx").exists()) == (2, False)
    assert message in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibrate": "absent"}, "absent does not exist"),
        ({"calibrate": "samples/0.npz"}, "is a file, not a folder"),
        ({"calibrate": sample(0)}, "must be a folder, or an iterable of samples"),
        ({"calibrate": [sample(0), normal(16, 128)]}, "sample 1 must be a mapping"),
        ({"calibrate": []}, "holds 0 samples"),
        ({"calibrate": "samples", "quantize": None}, "nothing to do"),
        ({"min_snr": 30}, "needs samples"),
        *(
            ({"calibrate": "samples", "min_snr": bad}, "positive")
            for bad in (0, np.nan, "30", True)
        ),
    ],
)
def test_bad_options(source, options, message):
    with pytest.raises(ir2onnx.Error, match=message):
        ir2onnx.convert(source, **{"quantize": "int8"} | options)


def samples_of_noise():
    return ({"x": normal(16, 128, seed=seed)} for seed in range(1, 9))


def test_verify_says_that_made_up_inputs_are_not_what_was_calibrated_for(source):
    invoke("convert", source, *INT8)
    result = invoke("verify", source, "m.onnx")
    assert result.status == 1
    assert "check it on an input like its calibration samples" in result.out


def test_verify_takes_its_bar_from_the_metadata_and_needs_no_samples(source):
    ir2onnx.convert(source, "m.onnx", quantize="int8", calibrate=samples_of_noise())
    inputs = {"x": normal(16, 128)}
    result = invoke("verify", source, "m.onnx")
    assert (result.status, result.err) == (0, "")
    assert ir2onnx.verify(source, "m.onnx", inputs=inputs)
    model = onnx.load("m.onnx")
    document = json.loads(model.metadata_props[0].value)
    document["accuracy"]["snr_db"]["y"] += 8
    model.metadata_props[0].value = json.dumps(document)
    onnx.save(model, "m.onnx")
    assert not ir2onnx.verify(source, "m.onnx", inputs=inputs)
    assert ir2onnx.verify(source, "m.onnx", inputs=inputs, min_snr=20)


def test_the_bar_of_verify_is_no_budget(source):
    samples = map(sample, range(4))
    assert not ir2onnx.verify(source, quantize="int8", calibrate=samples, min_snr=80)
