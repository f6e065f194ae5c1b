import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import ir2onnx
from irsource.errors import SourceError
from relay2onnx.program import If, calls_in
from tests.support import relay_json as j
from tests.support.relay_files import input_names, interpret, params_bytes, read, warnings_of
from tests.support.relay_programs import convert

X = j.var("x", [2])
SCALED = j.function([X], j.call("multiply", j.call("add", X, j.const([1, 2])), j.const(1 / 3)))
TEXT = j.saved(j.module(main=SCALED))
THIRDS = (np.float32([4, 7]) * np.float32(1 / 3)).tolist()


def run(path, **options):
    ir2onnx.convert(path, path.parent / "m.onnx", **options)
    return ir2onnx.load(path.parent / "m.onnx")(x=np.float32([3, 5]))["output_0"].tolist()


@pytest.mark.parametrize("release", ["0.9", "0.19"])
def test_a_module_that_tvm_saved(release):
    """Each file has a convolution, a pool, a split and an argmax, and TVM computed the result."""
    text = Path(__file__).with_name(f"tvm_{release}.json").read_text()
    image = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    expected = [[[[[0.0, -3.0], [-10.0, -11.0]]]], [[[1, 1]]]]
    assert interpret(text, {"input.1": image}) == expected
    assert [result.tolist() for result in convert(text)(image)] == expected


@pytest.mark.parametrize(
    "root", [j.module(main=SCALED), SCALED, SCALED["attrs"]["body"], [j.module(main=SCALED), None]]
)
def test_every_digit_is_kept(root):
    assert interpret(j.saved(root), {"x": [3, 5]}) == [THIRDS]


class Module:
    def __reduce__(self):
        """As TVM pickles an object. Unpickling this would raise."""
        return divmod, (1, 0), {"handle": TEXT}


FORMS = {
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "minified and sorted": json.dumps(json.loads(TEXT), sort_keys=True).encode(),
    "escaped slashes": TEXT.replace("/", "\\/").encode(),
    "quoted by json.dump": json.dumps(TEXT).encode(),
    "pasted in a message": f"Here it is:\n```json\n{TEXT}\n```\nThanks".encode(),
    "pickle": pickle.dumps((Module(), {})),
    "pickle, protocol 0": pickle.dumps(Module(), 0).replace(b"c__builtin__", b"ctvm.runtime"),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(form, tmp_path):
    (tmp_path / "model").write_bytes(FORMS[form])
    assert run(tmp_path / "model") == THIRDS


def test_a_tvmc_model_brings_its_parameters(tmp_path):
    weight = j.var("0.bias", [2])
    (tmp_path / "m").mkdir()
    (tmp_path / "m/model.json").write_text(
        j.saved(j.function([X, weight], j.call("add", X, weight)))
    )
    (tmp_path / "m/model.params").write_bytes(params_bytes({"0.bias": np.float32([10, 20])}))
    (tmp_path / "m/tuning_records").write_text('{"input": []}')
    assert run(Path(shutil.make_archive(tmp_path / "m", "tar", tmp_path / "m"))) == [13, 25]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["mod.so", "mod.json", "mod.params"], "a package from `tvmc compile`"),
        (["deploy_lib.so", "deploy_graph.json", "deploy_param.params"], "compiled for deployment"),
    ],
)
def test_compiled_models_are_named(files, message, tmp_path):
    for name in files:
        (tmp_path / name).write_bytes(b'{"nodes": [], "arg_nodes": []}')
    with pytest.raises(SourceError, match=f"(?s){message}.*what it was built from"):
        ir2onnx.inspect(tmp_path)


def test_a_loop_that_collects_its_results():
    text = j.saved(j.collecting_loop())
    expected = [[2, 40], [4, 80], [8, 160]]
    assert interpret(text, {"x": [1, 2], "n": 3}) == [expected]
    assert convert(text)(np.float32([1, 2]), np.array(3, np.int32)).tolist() == expected


def test_a_node_is_computed_in_the_innermost_block_that_holds_its_uses():
    flag, shared = j.var("flag", [], "bool"), j.call("exp", X)
    branches = {"true_branch": j.call("sin", shared), "false_branch": shared}
    program = read(j.saved(j.function([X, flag], j.node("relay.If", cond=flag, **branches))))
    first, second = program.body.statements
    assert isinstance(second, If)
    assert (first.op, [call.op for call in second.then.statements]) == ("exp", ["sin"])


def test_a_long_chain_needs_no_recursion():
    value = X
    for _ in range(3000):
        value = j.call("negative", value)
    assert interpret(j.saved(j.function([X], value)), {"x": [3, 5]}) == [[3, 5]]


def test_repeated_names_are_numbered():
    parameters = [j.var(name, [2]) for name in ("x", "x", "x1")]
    program = read(j.saved(j.function(parameters, j.node("relay.Tuple", fields=parameters))))
    assert input_names(program) == ["x", "x2", "x1"]


def old_function(op, kind, shapes, version, **fields):
    """Before 0.7, names are plain strings, and the type keys differ."""
    parameters = [
        j.node("relay.Var", vid=j.node("relay.Id", name_hint=str(index + 1)), type_annotation=t)
        for index, t in enumerate(map(j.tensor_type, shapes))
    ]
    attrs = j.node(f"relay.attrs.{kind}Attrs", **fields) if kind else None
    main = j.function(
        parameters, j.call({"type_key": "relay.Op", "global_key": op}, *parameters, attrs=attrs)
    )
    functions = {"type_key": "Map", "data": [j.node("relay.GlobalVar", name_hint="main"), main]}
    return j.saved(j.node("relay.Module", functions=functions), version)


@pytest.mark.parametrize(
    ("op", "kind", "version", "fields", "attributes"),
    [
        ("topk", "Topk", "0.6.0", {"k": "1"}, {"k": 1}),
        ("topk", "Topk", "0.7.0", {"k": j.integers(2)[0]}, {"k": 2}),
        ("topk", "Topk", "0.7.dev1", {"k": "3"}, {"k": 3}),
        ("nn.batch_matmul", "", "0.8.dev0", {}, {"transpose_b": True}),
        ("nn.lrn", "LRN", "0.6.0", {"size": "3", "axis": "1"}, {"size": 3, "axis": 1}),
        (
            "nn.max_pool2d",
            "MaxPool2D",
            "0.7.0",
            {"layout": "NHWC", "ceil_mode": "1"},
            {"layout": "NHWC", "ceil_mode": 1},
        ),
        (
            "nn.conv2d_transpose",
            "Conv2DTranspose",
            "0.7.0",
            {"kernel_layout": "OIHW"},
            {"kernel_layout": "IOHW"},
        ),
        (
            "nn.conv2d_transpose",
            "Conv2DTranspose",
            "0.9.0",
            {"kernel_layout": "OIHW"},
            {"kernel_layout": "OIHW"},
        ),
        (
            "nn.conv1d_transpose",
            "Conv1DTranspose",
            "0.11.1",
            {"kernel_layout": "OIW"},
            {"kernel_layout": "IOW"},
        ),
        (
            "nn.conv1d_transpose",
            "Conv1DTranspose",
            "0.12.dev0",
            {"kernel_layout": "IOW"},
            {"kernel_layout": "IOW"},
        ),
    ],
)
def test_attributes_of_old_releases(op, kind, version, fields, attributes):
    program = read(old_function(op, kind, [[4]], version, **fields))
    assert (input_names(program), calls_in(program.body)[0].attributes) == (["1"], attributes)


def test_digits_that_old_releases_lost_are_reported():
    text = old_function("nn.l2_normalize", "L2Normalize", [[4]], "0.6.0", eps="0.000000")
    assert "`eps` with only six decimal places" in warnings_of(text)[0]


def test_places_are_nodes_with_their_spans():
    span = j.node("Span", source_name={"type_key": "SourceName", "repr_str": "Conv_7"}, line="0")
    text = j.saved(j.function([X], j.call("nn.unheard_of", X, span=span)))
    with pytest.raises(SourceError, match=r":node 3 \(Conv_7\): .*\n  %3 = nn.unheard_of\(%x\)"):
        convert(text)


def nested(wrap, inner, count):
    for _ in range(count):
        inner = wrap(inner)
    return inner


CYCLE = j.call("exp")
CYCLE["attrs"]["args"].append(CYCLE)
PAIRS = nested(lambda t: j.node("TupleType", fields=[t, t]), j.tensor_type([]), 60)
WIDE = j.node("relay.Var", vid=X["attrs"]["vid"], type_annotation=PAIRS)
SQUARE = j.node("relay.attrs.PadAttrs", pad_width=[j.integers(1) * 1000] * 1000)
REFUSALS = {
    "its own operand": j.saved(CYCLE),
    "nested deeper": j.saved(nested(lambda body: j.function([], body), X, 200)),
    "65,536 fields": j.saved(j.function([WIDE], WIDE)),
    "65,536 items": j.saved(j.call("nn.pad", X, attrs=SQUARE)),
    "JSON is cut off": TEXT[:-80],
    "not valid Relay": re.sub(r'"vid": "\d+"', '"vid": "9999"', TEXT),
    "`match` on": j.saved(j.function([X], j.node("relay.Match", data=X))),
    "a Relax module": j.saved(j.module(main=j.node("relax.expr.Function"))),
    "but TIR": j.saved(j.module(main=j.node("tir.PrimFunc"))),
    "only the metadata": j.saved({"type_key": "Map", "keys": ["relay.Constant"], "data": [[]]}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(SourceError, match=message):
        read(REFUSALS[message])
