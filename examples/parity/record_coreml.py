"""Record a run of a Core ML model on a Mac, for `ir2onnx verify --inputs ... --expected ...`.

    python record_coreml.py Model.mlpackage FOLDER [--inputs mine.npz] [--units CPU_ONLY]

This script has not been run: it was written from the coremltools 9 API, without a Mac.

It needs coremltools and Pillow, and not ir2onnx. It writes FOLDER/inputs.npz and
FOLDER/expected.npz. Inputs that are not given are made up: seeded floats or pixels, and integers of
0 or 1. An image is [1, channels, height, width], from 0 to 255, in the model's colour order. A
compiled .mlmodelc does not describe its inputs, so give all of them; they cannot be images.
States start at zero. A classifier's label is recorded, but not its dictionary of probabilities.
"""

import argparse
from pathlib import Path

import coremltools as ct
import numpy as np
from coremltools.proto.FeatureTypes_pb2 import ArrayFeatureType, ImageFeatureType
from PIL import Image

COLOURS = (ImageFeatureType.RGB, ImageFeatureType.BGR)


def made_up(kind, random):
    if kind.HasField("imageType"):
        image = kind.imageType
        shape = (1, 3 if image.colorSpace in COLOURS else 1, image.height, image.width)
        return random.integers(0, 256, shape).astype(np.float32)
    shape = tuple(kind.multiArrayType.shape)
    if kind.multiArrayType.dataType == ArrayFeatureType.INT32:
        return random.integers(0, 2, shape).astype(np.int32)
    # Values that fp16 holds exactly mean the same whatever the input's type is.
    return random.standard_normal(shape).astype(np.float16).astype(np.float32)


def picture(array, colours):
    if colours not in COLOURS:
        is_bytes = colours == ImageFeatureType.GRAYSCALE
        return Image.fromarray(array[0, 0].astype(np.uint8 if is_bytes else np.float32))
    planes = array[0, ::-1] if colours == ImageFeatureType.BGR else array[0]
    return Image.fromarray(planes.transpose(1, 2, 0).astype(np.uint8))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="an .mlpackage or an .mlmodelc")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--inputs", type=Path, help=".npz, by input name")
    parser.add_argument("--units", default="CPU_ONLY", choices=[u.name for u in ct.ComputeUnit])
    parser.add_argument("--stateful", action="store_true", help="the model has states")
    options = parser.parse_args()

    is_compiled = options.model.suffix == ".mlmodelc"
    load = ct.models.CompiledMLModel if is_compiled else ct.models.MLModel
    model = load(str(options.model), compute_units=ct.ComputeUnit[options.units])
    inputs = dict(np.load(options.inputs)) if options.inputs else {}
    random, pictures = np.random.default_rng(0), {}
    for feature in [] if is_compiled else model.get_spec().description.input:
        if feature.name not in inputs:
            inputs[feature.name] = made_up(feature.type, random)
        if feature.type.HasField("imageType"):
            colours = feature.type.imageType.colorSpace
            pictures[feature.name] = picture(inputs[feature.name], colours)
    state = model.make_state() if options.stateful else None
    results = model.predict(inputs | pictures, state=state)

    options.folder.mkdir(parents=True, exist_ok=True)
    outputs = {
        n: value for n, value in results.items() if isinstance(value, np.ndarray | str | int)
    }
    np.savez(options.folder / "inputs.npz", **inputs)
    np.savez(options.folder / "expected.npz", **outputs)


if __name__ == "__main__":
    main()
