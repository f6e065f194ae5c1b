"""Drives the command line in this process, and holds small programs to give it."""

from __future__ import annotations

import io
import json
import struct
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ir2onnx.commands import main

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"

X = np.array([[1, -2, 3], [0.5, 0.25, -1]], np.float32)
W = np.array([[1, 0, 2], [-1, 1, 0]], np.float32)
Y = np.array([[7, 0], [0, 0]], np.float32)

MIL = """\
program(1.3)
{
    func main<ios18>(tensor<fp32, [2, 3]> x) {
        tensor<fp32, [2, 3]> w = const()[val = tensor<fp32, [2, 3]>(\
BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64)))];
        tensor<fp32, [2, 2]> a = linear(weight = w, x = x);
        tensor<fp32, [2, 2]> y = relu(x = a);
    } -> (y);
}
"""
BLOB = struct.pack("<II56xIIQQ40x", 1, 2, 0xDEADBEEF, 2, W.nbytes, 128) + W.tobytes()
RELAY = """\
def @main(%x: Tensor[(2, 3), float32], %w: Tensor[(2, 3), float32]) {
  %0 = nn.dense(%x, %w, units=None);
  nn.relu(%0)
}
"""
# y = 2 * (total += x)
COUNTER = """\
program(1.3)
{
    func main<ios18>(state<tensor<fp16, [2]>> total, tensor<fp16, [2]> x) {
        tensor<fp16, [2]> old = read_state(input = total);
        tensor<fp16, [2]> new = add(x = old, y = x);
        write_state(data = new, input = total);
        tensor<fp16, [2]> y = add(x = new, y = new);
    } -> (y);
}
"""
# y = x * gain, for 2 to 8 values of x and an optional gain.
FLEXIBLE = """\
program(1.3)
{
    func main<ios18>(tensor<fp32, [1]> gain, tensor<fp32, [?]> x) [
        CoreML_InputDefaultValues = dict<string, fp32>({{"gain", 1.5}}),
        FlexibleShapeInformation = tuple<tuple<string, dict<string, tensor<int32, [?]>>>, \
tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>>(\
(("DefaultShapes", {{"x", [3]}}), ("RangeDims", {{"x", [[2, 8]]}})))] {
        tensor<fp32, [?]> y = mul(x = x, y = gain);
    } -> (y);
}
"""
CHANNEL_MEANS = """\
program(1.3)
{
    func main<ios18>(tensor<fp32, [1, 3, 2, 2]> x) {
        tensor<int32, [2]> axes = const()[val = tensor<int32, [2]>([2, 3])];
        tensor<fp32, [1, 3]> y = reduce_mean(axes = axes, keep_dims = bool(false), x = x);
    } -> (y);
}
"""


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def document(self) -> dict:
        return json.loads(self.out)


def invoke(*words: object, entry=main) -> Result:
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = entry([str(word) for word in words])
    return Result(status, out.getvalue(), err.getvalue())


def layout(document, path=""):
    """The path and JSON type of each value, as in `.runs[].ok: bool`."""
    if isinstance(document, dict):
        return {leaf for key, item in document.items() for leaf in layout(item, f"{path}.{key}")}
    if isinstance(document, list):
        return {f"{path}[]"}.union(*(layout(item, f"{path}[]") for item in document))
    return {f"{path}: {type(document).__name__}"}


def saved(path: str | Path, content: str | bytes) -> Path:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def bundle(folder: str | Path = "m.mlmodelc", text: str = MIL, blob: bytes | None = BLOB) -> Path:
    if blob is not None:
        saved(Path(folder, "weights", "weight.bin"), blob)
    return saved(Path(folder, "model.mil"), text).parent


def colour_classifier(folder: str | Path = "colours.mlmodelc") -> Path:
    """Its scores are the means of the channels of a BGR image of 2 by 2 pixels."""
    image = {"name": "x", "type": "Image", "colorspace": "BGR", "isColor": "1"}
    about = {"inputSchema": [image], "classLabels": ["blue", "green", "red"]}
    saved(Path(folder, "metadata.json"), json.dumps([about]))
    return bundle(folder, CHANNEL_MEANS, None)


def onnx_file(graph: str, path: str | Path = "plain.onnx") -> Path:
    """A model from ONNX's own text syntax, its nodes named after their results."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    for node in model.graph.node:
        node.name = node.output[0]
    return saved(path, model.SerializeToString())
