"""Writes one residual network in each source format, at any size.

A block is a 1x1 convolution, a ReLU, a scale and an addition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from tests.support import mil_files, networks, relay_json
from tests.support.relay_files import params_bytes

SIDE = 8
SCALE = 2.0**-4

Kernels = Sequence[np.ndarray]


def kernels_of(blocks: int, width: int) -> Kernels:
    """The width must be a multiple of 4, so that the blobs need no padding."""
    random = np.random.default_rng(0)
    scale = np.float32((width * blocks) ** -0.5)
    return list(random.standard_normal((blocks, width, width, 1, 1), np.float32) * scale)


def _shape(kernels: Kernels) -> list[int]:
    return [1, len(kernels[0]), SIDE, SIDE]


def _blobs(kernels: Kernels) -> tuple[bytes, list[int]]:
    """A Core ML weight file, and the offset of each kernel in it."""
    offsets = accumulate((64 + kernel.nbytes for kernel in kernels), initial=64)
    return mil_files.weight_file(*(("fp32", kernel) for kernel in kernels)), list(offsets)[:-1]


def mil_text(folder: Path, kernels: Kernels) -> Path:
    weights, offsets = _blobs(kernels)
    kind, kernel = (f"tensor<fp32, {list(shape)}>" for shape in (_shape(kernels), kernels[0].shape))
    statements = (
        f"{kind} c{i} = conv(weight = {mil_files.blob(kernel, offset)}, x = x{i});\n"
        f"{kind} r{i} = relu(x = c{i});\n"
        f"{kind} s{i} = mul(x = r{i}, y = fp32({SCALE}));\n"
        f"{kind} x{i + 1} = add(x = s{i}, y = x{i});"
        for i, offset in enumerate(offsets)
    )
    text = mil_files.text(f"{kind} x0", "\n".join(statements), f"x{len(kernels)}")
    return mil_files.compiled(folder, text, weights)


def mil_package(folder: Path, kernels: Kernels) -> Path:
    weights, offsets = _blobs(kernels)
    kind, kernel = (mil_files.tensor("fp32", *s) for s in (_shape(kernels), kernels[0].shape))
    operation, scale, operations = mil_files.operation, mil_files.immediate("fp32", SCALE), []
    for i, offset in enumerate(offsets):
        operations += [
            operation("conv", {f"c{i}": kind}, x=f"x{i}", weight=mil_files.stored(kernel, offset)),
            operation("relu", {f"r{i}": kind}, x=f"c{i}"),
            operation("mul", {f"s{i}": kind}, x=f"r{i}", y=scale),
            operation("add", {f"x{i + 1}": kind}, x=f"s{i}", y=f"x{i}"),
        ]
    main = mil_files.function({"x0": kind}, operations, [f"x{len(kernels)}"])
    return mil_files.package(folder, mil_files.message(mil_files.model(main=main)), weights)


def neural_network(folder: Path, kernels: Kernels) -> Path:
    layer, width, layers = networks.layer, len(kernels[0]), []
    sizes = {"outputChannels": width, "kernelChannels": width, "kernelSize": [1, 1]}
    for i, kernel in enumerate(kernels):
        layers += [
            layer("convolution", f"x{i}", f"c{i}", weights=kernel, **sizes),
            layer("activation", f"c{i}", f"r{i}", ReLU={}),
            layer("multiply", f"r{i}", f"s{i}", alpha=SCALE),
            layer("add", f"s{i} x{i}", f"x{i + 1}"),
        ]
    inputs = {"x0": networks.array(*_shape(kernels))}
    return networks.saved(folder, networks.network(layers, inputs, f"x{len(kernels)}"))


def compiled_network(folder: Path, kernels: Kernels) -> Path:
    width, layers = len(kernels[0]), []
    zeros = dict.fromkeys(("pad_t", "pad_b", "pad_l", "pad_r", "pad_mode"), 0)
    scale = {"mode": 6, "alpha": SCALE, "beta": 0}
    convolution = {"type": "convolution", "C": width, "K": width, "Nx": 1, "Ny": 1, "n_groups": 1}
    for i in range(len(kernels)):
        layers += [
            {"bottom": f"x{i}", "top": f"c{i}", "blob_weights": 2 * i + 1} | convolution | zeros,
            {"bottom": f"c{i}", "top": f"r{i}", "type": "activation", "mode": 0},
            {"bottom": f"r{i}", "top": f"s{i}", "type": "activation"} | scale,
            {"bottom": f"s{i},x{i}", "top": f"x{i + 1}", "type": "elementwise", "operation": 0},
        ]
    shape = _shape(kernels)[1:]
    shapes = dict.fromkeys(["x0", *(layer["top"] for layer in layers)], shape)
    described = networks.description({"x0": networks.array(*shape)}, f"x{len(kernels)}")
    files = networks.espresso_files(layers, shapes, described, kernels)
    return mil_files.write_tree(folder / "m.mlmodelc", files)


def relay_text(folder: Path, kernels: Kernels, *, typed: bool = True) -> Path:
    kind, kernel = (f"Tensor[{tuple(s)}, float32]" for s in (_shape(kernels), kernels[0].shape))
    comment, x, calls = f" /* ty={kind} */" * typed, "%x", []
    for i in range(len(kernels)):
        first = len(calls)
        calls += [
            f"nn.conv2d({x}, %w{i}, padding=[0, 0, 0, 0], kernel_size=[1, 1])",
            f"nn.relu(%{first})",
            f"multiply(%{first + 1}, {SCALE}f)",
            f"add(%{first + 2}, {x})",
        ]
        x = f"%{first + 3}"
    parameters = "".join(f", %w{i}: {kernel}" for i in range(len(kernels)))
    body = "".join(f"  %{number} = {call}{comment};\n" for number, call in enumerate(calls))
    files = {
        "m.relay": f"def @main(%x: {kind}{parameters}) {{\n{body}  {x}\n}}\n",
        "m.params": params_bytes({f"w{i}": kernel for i, kernel in enumerate(kernels)}),
    }
    return mil_files.write_tree(folder, files) / "m.relay"


def untyped_relay_text(folder: Path, kernels: Kernels) -> Path:
    """Without the types of results, the reader must lower the text once more to infer them."""
    return relay_text(folder, kernels, typed=False)


def relay_saved_json(folder: Path, kernels: Kernels) -> Path:
    call, const = relay_json.call, relay_json.const
    x = first = relay_json.var("x", _shape(kernels))
    for kernel in kernels:
        branch = call("nn.relu", call("nn.conv2d", x, const(kernel)))
        x = call("add", call("multiply", branch, const(SCALE)), x)
    text = relay_json.saved(relay_json.module(main=relay_json.function([first], x)))
    return mil_files.write_tree(folder, {"m.json": text}) / "m.json"


FORMATS: dict[str, Callable[[Path, Kernels], Path]] = {
    "mil-text": mil_text,
    "mlpackage": mil_package,
    "network": neural_network,
    "compiled-network": compiled_network,
    "relay": relay_text,
    "untyped-relay": untyped_relay_text,
    "relay-json": relay_saved_json,
}
