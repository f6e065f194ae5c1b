"""Small Core ML models that between them use all of the syntax. The fuzzer starts from these."""

import json
import re

import numpy as np

from tests.support import mil_files as files
from tests.support.mil_files import blob, immediate, operation, tensor, text

W = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
X = np.array([[1, -2, 3], [0.5, 0.25, -1]], np.float32)
WEIGHTS = files.weight_file(
    ("fp32", W),
    ("uint2", bytes([0b11100100, 0b00011011, 0b01010101])),
    ("int8", W.astype(np.int8)),
    ("uint1", bytes([0b00000101, 0b1000])),
)

DENSE = text(
    "tensor<fp32, [2, 3]> x",
    f"""tensor<fp32, [4, 3]> w = const()[name = string("w"), val = {blob("tensor<fp32, [4, 3]>")}];
tensor<fp32, [2, 4]> a = linear(weight = w, x = x)[name = string("other")];
tensor<fp32, [2, 4]> b = relu(x = a);
tensor<fp32, [2, 4]> y = mul(x = b, y = fp32(0x1.8p+0));""",
)
DENSE_RESULT = np.maximum(X @ W.T, 0) * 1.5

COMPRESSED = text(
    "tensor<fp32, [2, 3]> x",
    f"""tensor<fp32, [4, 3]> p = constexpr_lut_to_dense(
    indices = {blob("tensor<uint2, [4, 3]>", 192)},
    lut = tensor<fp32, [1, 1, 4, 1]>([[[[0.0], [1.0], [2.0], [4.0]]]]));
tensor<fp32, [4, 3]> q = constexpr_affine_dequantize()[axis = int32(0), zero_point = int8(1),
    quantized_data = {blob("tensor<int8, [4, 3]>", 320)},
    scale = tensor<fp32, [4]>([1.0, 2.0, 3.0, 4.0])];
tensor<fp32, [4, 3]> s = constexpr_sparse_to_dense(mask = {blob("tensor<uint1, [4, 3]>", 448)},
    nonzero_data = tensor<fp32, [3]>([7.0, 8.0, 9.0]));
tensor<fp32, [2, 4]> a = linear(weight = p, x = x);
tensor<fp32, [2, 4]> b = linear(weight = q, x = x);
tensor<fp32, [2, 4]> c = linear(weight = s, x = x);""",
    "a, b, c",
)

FLEXIBLE = text(
    "tensor<fp32, [1, ?]> x, state<tensor<fp16, [1]>> total, tensor<int32, [?]> ids",
    """tensor<fp32, [1]> y = reduce_sum(axes = tensor<int32, [1]>([1]), x = x);
tensor<fp16, [1]> old = read_state(input = total);
tensor<fp16, [1]> step = cast(dtype = tensor<string, []>("fp16"), x = y);
tensor<fp16, [1]> new = add(x = old, y = step);
write_state(data = new, input = total);""",
    attributes="""[CoreML_InputDefaultValues = dict<string, fp32>({{"x", 1.5}}),
    Notes = dict<string, string>({{"a", ")]"}}), FlexibleShapeInformation = tuple<tuple<string,
    dict<string, list<tensor<int32, [2]>, ?>>>>((("DefaultShapes", {{"x", [1, 3]}, {"ids", [2]}}),
    ("RangeDims", {{"x", [[1, 1], [2, 8]]}}),
    ("EnumeratedShapes", {{"0a", {{"ids", [2]}}}, {"0b", {{"ids", [5]}}}})))]""",
)

LOOP = text(
    "tensor<fp32, [2]> x, bool flag",
    """list<tensor<fp32, [2]>, ?> empty = make_list(elem_shape = (int32(2)));
int32 n, list<tensor<fp32, [2]>, ?> full = while_loop(loop_vars = (int32(0), empty))
    (int32 i, list<tensor<fp32, [2]>, ?> ls) { bool t = less(x = i, y = int32(2)); } -> (t)
    (int32 i, list<tensor<fp32, [2]>, ?> ls) {
        int32 t = add(x = i, y = int32(1));
        list<tensor<fp32, [2]>, ?> more = list_write(index = t, ls = ls, value = x);
    } -> (t, more);
tensor<fp32, [3, 2]> t = list_gather(indices = tensor<int32, [3]>([0, 1, 2]), ls = full);
tensor<fp32, [3, 2]> y = cond(pred = flag)[name = string("y")]
    { tensor<fp32, [3, 2]> u = square(x = t); } -> (u) { } -> (t);""",
)

PIXELS = text(
    "pixel_buffer<FMT_32BGRA, shape=[1, 2]> image",
    """tensor<uint8, [4, 1, 2]> planes = pixel_buffer_to_tensor(input = image);
tensor_buffer<uint8, shape=[4, 1, 2], strides=[32, 32, 1], interleave_factors=[1, 1, 1]> y =
    tensor_to_tensor_buffer(input = planes, strides = tensor<int64, [3]>([32, 32, 1]));""",
)


def stripped(program):
    """As a web page leaves it, which takes each `<` for the start of a tag."""
    return re.sub(r"<[^>]*>", "", program)


def dense_model(source="x", target="y", description=None):
    weight = files.stored(tensor("fp32", 4, 3))
    operations = [
        operation("const", {"w": tensor("fp32", 4, 3)}, attributes={"val": weight}),
        operation("linear", {"a": tensor("fp32", None, 4)}, x=source, weight="w"),
        operation("relu", {"b": tensor("fp32", None, 4)}, x="a"),
        operation("mul", {target: tensor("fp32", None, 4)}, x="b", y=immediate("fp32", 1.5)),
    ]
    main = files.function({source: tensor("fp32", None, 3)}, operations, [target])
    return files.model(description, main=main)


def classifier():
    image = {1: "x", 2: "a photo", 3: {4: {1: 1, 2: 1, 3: 30}}}
    labels = {3: {3: {1: [immediate("string", label) for label in ("cat", "dog", "eel")]}}}
    results = {"label": tensor("string"), "odds": {4: {}}}
    operations = [
        operation("reshape", {"p": tensor("fp32", 1, 3)}, x="x", shape=immediate("int32", [1, -1])),
        operation("classify", results, probabilities="p", classes=labels),
    ]
    about = {3: "Ada", 100: files.entries({"task": "pets"})}
    main = files.function({"x": tensor("fp32", 1, 3, 1, 1)}, operations, list(results))
    return files.model({1: image, 10: {1: "label", 2: "the pet"}, 100: about}, main=main)


def branching():
    half = tensor("fp16", 2)
    read = operation("read_state", {"u": half}, input="memory")
    blocks = [files.block([read], ["u"]), files.block([], ["x"])]
    operations = [
        operation("cond", {"y": half}, blocks, pred="flag"),
        operation("write_state", {}, input="memory", data=immediate("fp16", np.float16([1, 2]))),
    ]
    inputs = {"x": half, "flag": tensor("bool"), "memory": {5: {1: half}}}
    return files.model(main=files.function(inputs, operations, ["y"]))


def suppression(rows=(0, -1), per_class=0):
    inputs = [files.array_feature("scores", [4, 2]), files.array_feature("boxes", [4, 4])]
    outputs = [files.array_feature(name, ranges=[rows, (2, 4)]) for name in ("kept", "where")]
    names = {200: "scores", 201: "boxes", 202: "iou", 210: "kept", 211: "where"}
    stage = {1: {1: per_class}, 100: {1: ["cat", "dog"]}, 110: 0.5, 111: 0.25, **names}
    return {1: 5, 2: {1: inputs, 10: outputs}, 610: stage}


def pipeline(*stages, outputs=()):
    return {1: 9, 2: {10: [{1: name} for name in outputs]}, 202: {1: list(stages)}}


METADATA = json.dumps(
    [
        {
            "author": "Ada",
            "classLabels": ["cat", "dog"],
            "userDefinedMetadata": {"task": "pets"},
            "inputSchema": [
                {"name": "x", "type": "Image", "colorspace": "BGR", "shortDescription": "a photo"}
            ],
            "outputSchema": [{"name": "y", "shortDescription": "scores"}],
        }
    ]
)
