"""Fuzz the Relay readers: `python -m tools.fuzz_relay [READER...] --seconds 600`."""

from __future__ import annotations

import json
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from irsource.source import Source
from onnxgen.building.builder import Builder
from relay2onnx.lower import lower
from relay2onnx.program import Program
from relay2onnx.read import read, read_text
from relay2onnx.weights.files import read_weights
from tests.support import relay_builds as builds
from tests.support import relay_files as files
from tests.support import relay_json
from tools.fuzzing import Target, main

_LARGEST_LOADED = 1 << 20
_SAVED_BY_TVM = sorted(Path(__file__).parents[1].glob("tests/relay2onnx/saved_json/*.json"))
_ARRAYS = {
    "w": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "0.bias": np.array([1, 2], np.int8),
    "arr_0": np.array(True),
    "empty": np.zeros((0, 2), np.float16),
}
_TEXTS = [
    """#[version = "0.0.5"]
type List[A] { Cons(A, List[A]), Nil, }
def @hd[A](%xs: List[A]) -> A { match? (%xs) { Cons(%h: A, _) => { %h }, } }
def @f(%a.0: Tensor[(?, 2), float32], Compiler="c", Primitive=1) { nn.relu(%a.0) }
def @main(%x {virtual_device=VirtualDevice(keys={'cpu'})}: Tensor[(?, 2), float32],
          %t: (int32, Tensor[(2), int64]), hash="ab") -> (float32,) {
  %0 = fn (%p0: Tensor[(2), float32], Primitive=1) { add(%p0, 1e-05f /* ty=float32 */) };
  %1 = %0(meta[relay.Constant][0] /* ty=Tensor[(2), float32] span=a/b;c:0:0 */);
  let %y: Tensor[(?, 2), float32] = @f(%x);
  %2 = split(%y, indices_or_sections=[meta[runtime.BoxInt][0]], axis=1)
       /* ty=(Tensor[(?, 1), float32], Tensor[(?, 1), float32]) */;
  %3 = topk(%2.0, k=1, ret_type="both", dtype="int32");
  (%1, %3.1, %t.1, on_device(%2.1, virtual_device=meta[VirtualDevice][0]), 3i64)
}""",
    """v0.0.4
def @main(%n: int32, %x: Tensor[(2,), float32]) {
  %9 = (
    let %loop = fn (%i: int32, %s: (Tensor[(2,), float32], float32)) {
      %0 = less(%i, %n);
      if (%0) {
        %1 = add(%i, 1 /* ty=int32 */);
        if (equal(%i, 3)) { %s } else { %loop(%1, (exp(%s.0), %s.1)) }
      } else { (%x, cast(%1, dtype="float32")) }
    };
    %loop
  );
  %10 = %9(0, (%x, meta[relay.Constant][1]))
  %10.0
}""",
    """free_var %data: Tensor[(1, 3, 4, 4), float32];
free_var %w;
%0 = nn.conv2d(%data, %w, groups=1, channels=2, kernel_size=[3, 3], kernel_layout="OIHW2o");
%1 = nn.dense(%0, meta[relay.Constant][0], units=4);
%2 = nn.batch_matmul(%1, %1, meta[relay.attrs.BatchMatmulAttrs][0])
     /* ty=Tensor[(1, 2, 2), int8] */;
%3 = nn.pad(nn.batch_matmul(%2, %2), pad_value=1f, pad_width=[[0, 1]]);
%4 = qnn.quantize(nn.bias_add(%3, meta[relay.Constant][1], axis=1),
     output_scale=2f, output_zero_point=1);
image.resize(add(%4, meta[relay.Constant][2]),
     size=[2, 2], method="BILINEAR", align_corners=True)""",
    "v0.0.1\nfn (%a b: Tensor[(1,), bool]) {\n  %0 = logical_not(%a b) // ty=bool\n  (%0,)\n}",
]
_WITH_METADATA = """def @main(%x: Tensor[(3, 2), float32]) {
  %0 = cumsum(add(%x, meta[relay.Constant][0]), meta[relay.attrs.ScanopAttrs][0]);
  %1 = nn.dilate(%0, meta[relay.attrs.DilateAttrs][0]);
  (split(%1, indices_or_sections=meta[runtime.BoxInt][0]), meta[relay.Constant][1])
}"""
_OBJECTS = {
    "relay.attrs.ScanopAttrs": [
        {"attrs": {"axis": files.integer(1), "dtype": "", "exclusive": "0"}}
    ],
    "relay.attrs.DilateAttrs": [
        {"attrs": {"strides": [files.integer(2)], "dilation_value": "0.5"}}
    ],
    "runtime.BoxInt": [{"repr_str": "2"}],
}


_LISTS = """def @main(%x: Tensor[(4, ?), float32], %n: int32) {
  let %loop = fn (%i: int32, %l: List[Tensor[(?), float32]], %a) {
    %0 = take(%x, %i, axis=0);
    %1 = @tensor_array_write_float32_any(%a, %i, tensor_constructor_float32_any(%0));
    %2 = if (less(%i, 2)) { @concat(%l, Cons(%0, Nil)) } else { @rev(@tl(%l)) };
    if (less(%i, %n)) { %loop(add(%i, 1), %2, %1) } else { (%l, %a) }
  };
  %3 = %loop(0, Nil, @tensor_array_float32_any(%n));
  %4 = @tensor_array_split_float32_any(%3.1, %x, shape_of(%x));
  %5 = @tensor_array_scatter_float32(%3.0, shape_of(%x), @tensor_array_unstack_float32_4_any(%x));
  (@tensor_array_stack_float32_any(%3.0), @tensor_array_concat_float32_any(%3.1), @length(%5),
   @nth(@update(%5, %n, @hd(%5)), 1), @tensor_array_gather_float32_any(%5, shape_of(%x)),
   @foldl(fn (%p, %q) { add(%p, %q) }, %x, @map(fn (%r) { exp(%r) }, Cons(%x, Nil))))
}"""
_GRADIENTS = """def @main(%g: Tensor[(1, 2, 2, 2), float32], %x: Tensor[(1, 2, 4, 4), float32]) {
  %0 = nn.max_pool2d_grad(%g, %x, pool_size=[2, 2], strides=[2, 2], layout="NCHW", ceil_mode=True);
  %1 = nn.avg_pool2d_grad(%g, %0, pool_size=[3, 3], strides=[2, 2], padding=[1, 1]);
  nn.conv2d_backward_weight(%g, %1, kernel_size=[3, 3], groups=2, kernel_layout="NCHW")
}"""
_BUILT = """def @main(%x: Tensor[(2, 3), float32], %w: Tensor[(3, 2), float32],
          %b: Tensor[(2), float32]) {
  %0 = nn.bias_add(nn.dense(%x, transpose(%w)), %b);
  %1 = multiply(%0, meta[relay.Constant][0] /* ty=Tensor[(2), float32] */);
  nn.batch_norm(%1, %b, %b, %b, %b).0
}"""
_BUILT_WEIGHTS = {"p0": np.ones((2, 3), np.float32), "p1": np.ones(2, np.float32)}
_GRAPH = builds.graph_json("x", "p0", "p1", ("nn_dense_add", 0, 1, 2), ("add_1", 3, 2))
_CODE = builds.generated_c(
    {"fused_constant": _BUILT_WEIGHTS["p0"], "fused_nn_dense_constant": _BUILT_WEIGHTS["p1"]},
    [
        ("nn_dense_add", ["fused_constant", "fused_nn_dense_constant"], "x_buffer_var, sid_1"),
        ("add", ["fused_nn_dense_constant"], "sid_1, output_buffer_var"),
    ],
)


def _use(program: Program) -> None:
    """Ask of a program what the drivers would."""
    for stored in program.stored_weights():
        if stored.weight.stored_bytes < _LARGEST_LOADED:
            stored.weight.load()
    program.sites()


def _read_text(data: bytes) -> None:
    options = ReadOptions(
        missing_weights="inputs" if len(data) % 3 == 0 else "random",
        partial=len(data) % 2 == 0,
        outputs=("1",) if len(data) % 7 == 0 else (),
    )
    _use(read_text(Source("fuzzed", data.decode(errors="replace")), options, Diagnostics()))


def _lower(data: bytes) -> None:
    source = Source("fuzzed", data.decode(errors="replace"))
    lower(read_text(source, ReadOptions(), Diagnostics()), Builder(Diagnostics()))


def _read_library(root: Path, part: str, data: bytes) -> None:
    parts = {"text": _BUILT} | ({} if part == "code" else {"graph": _GRAPH}) | {part: data}
    builds.library(root, parameters=_BUILT_WEIGHTS, **parts)
    options = ReadOptions(weights=root / "parameters/default.params")
    _use(read(root / "src/default.relay", options, Diagnostics()))


def targets(folder: Path) -> dict[str, Target]:
    def read_file(data: bytes) -> None:
        (folder / "weights").write_bytes(data)
        for weight in read_weights(folder / "weights").values():
            weight.load()

    def read_pickle(data: bytes) -> None:
        (folder / "pickle").write_bytes(data)
        _use(read(folder / "pickle", ReadOptions(), Diagnostics()))

    modules = [relay_json.saved(relay_json.collecting_loop())]
    modules += [json.dumps(json.loads(file.read_text()), indent=0) for file in _SAVED_BY_TVM]
    pickles = [pickle.dumps(({"handle": modules[0]}, [1.5, b"w"]), protocol) for protocol in (2, 5)]
    section = files.metadata([_ARRAYS["w"], _ARRAYS["0.bias"]], _OBJECTS)
    archives = [files.npz_bytes(_ARRAYS), files.npz_bytes(_ARRAYS, np.savez_compressed)]
    return {
        "text": Target([text.encode() for text in _TEXTS], _read_text),
        "metadata": Target(
            [section.encode()], lambda data: _read_text(_WITH_METADATA.encode() + data)
        ),
        "json": Target([text.encode() for text in modules], _lower),
        "pickle": Target(pickles, read_pickle, text=False),
        "lists": Target([_LISTS.encode()], _lower),
        "gradients": Target([_GRADIENTS.encode()], _lower),
        **{
            f"library-{part}": Target([seed.encode()], partial(_read_library, folder / part, part))
            for part, seed in {"text": _BUILT, "graph": _GRAPH, "code": _CODE}.items()
        },
        "params": Target([files.params_bytes(_ARRAYS)], read_file, text=False),
        "npz": Target(archives, read_file, text=False),
        "safetensors": Target([files.safetensors_bytes(_ARRAYS)], read_file),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(targets(Path(scratch)), __doc__))
