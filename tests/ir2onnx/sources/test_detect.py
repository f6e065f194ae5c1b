import gzip
import io
import pickle
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ir2onnx.sources.detect import kind_of
from irsource.errors import SourceError
from tests.support.front import BLOB, MIL, RELAY, W, X, Y, bundle, invoke, onnx_file, saved


def zip_of(*names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return stream.getvalue()


KNOWN = {
    "mil": (MIL, "mil"),
    "mil without header": (MIL.partition("\n")[2], "mil"),
    "mil in utf-16": (MIL.encode("utf-16"), "mil"),
    "mil after a title": ("dump: " + " ".join(MIL.split()), "mil"),
    "protobuf": (b"\x08\x09\x12\x02ab\xb2\x1f\x7f", "mil"),
    "relay": (RELAY, "relay"),
    "relay function": ("v0.0.1\nfn (%x) { %x }", "relay"),
    "relay expression": ("%0 = add(1f, 2f);\nsin(%0)", "relay"),
    "relay after prose": (f"Unlike program(1.3) this is:\n{RELAY}", "relay"),
    "relay after a long log": ("tuning\n" * 20_000 + RELAY, "relay"),
    "zip": (zip_of("a"), "archive"),
}
OTHERS = {
    "empty": b"",
    "neither a MIL program nor a Relay module": b"Dear all,",
    "binary data": bytes(range(256)),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "Relax": b"@R.function\ndef main(x): ...",
    "TIR": b"@T.prim_func\ndef main(x): ...",
    "pickle": pickle.dumps({}),
    "TorchScript": zip_of("model/data.pkl", "model/version"),
    "NumPy archive": zip_of("w.npy"),
    "Core ML weight file": BLOB,
    "graph JSON": b'{"nodes": [], "arg_nodes": []}',
    "coremltools prints": b"main[CoreML7](%x: (1, fp32)(Tensor)) {",
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
}


@pytest.mark.parametrize("case", KNOWN)
def test_content_decides(case):
    content, kind = KNOWN[case]
    assert kind_of(saved("file.onnx", content)) == kind


@pytest.mark.parametrize("cause", OTHERS)
def test_other_files_are_refused_by_name(cause):
    with pytest.raises(SourceError, match=f"(?s)m.mil .*{cause}.*hint"):
        kind_of(saved("m.mil", OTHERS[cause]))


def test_onnx_is_not_a_source():
    model = onnx_file("g (float[1] x) => (float[1] y) { y = Relu(x) }", "m.mil")
    assert "already an ONNX model" in invoke("convert", model).err


def zipped_bundle():
    bundle("inner/m.mlmodelc")
    return shutil.make_archive("m", "zip", ".", "inner")


def library_archive():
    """Model Library Format, with a parameter file as TVM writes it."""
    header = struct.pack("<QQQQ1sQ", 0xF7E58D4F05049CB7, 0, 1, 1, b"w", 1)
    tensor = struct.pack("<QQiiiBBHqqq", 0xDD5E40F096B4A13F, 0, 1, 0, 2, 2, 32, 1, 2, 3, W.nbytes)
    saved("library/parameters/default.params", header + tensor + W.tobytes())
    saved("library/metadata.json", "{}")
    saved("library/src/default.relay", RELAY)
    return shutil.make_archive("m", "tar", "library")


def repository():
    saved("repository/README.md", f"```\n{RELAY}```")
    return bundle("repository/models/m.mlmodelc").parents[1]


PLACES = {
    "bundle": bundle,
    "bundle of any name": lambda: bundle("mod\xe8le (1)"),
    "text in a bundle": lambda: bundle() / "model.mil",
    "other file in a bundle": lambda: saved(bundle() / "coremldata.bin", b"\0"),
    "bundle in a bundle's name": lambda: bundle("m.mlmodelc/m.mlmodelc").parent,
    "plain folder in a bundle's name": lambda: bundle("m.mlpackage/Data/inner").parents[1],
    "repository": repository,
    "zip": zipped_bundle,
    "member of a zip": lambda: Path(zipped_bundle(), "inner", "m.mlmodelc"),
    "compressed zip": lambda: saved("m.gz", gzip.compress(Path(zipped_bundle()).read_bytes())),
    "library archive": library_archive,
}


@pytest.mark.parametrize("place", PLACES)
def test_the_model_is_found(place, scratch):
    np.savez("in.npz", x=X)
    result = invoke("run", PLACES[place](), "--inputs", "in.npz", "-o", "out.npz")
    assert (result.status, result.err) == (0, "")
    np.testing.assert_array_equal(*np.load("out.npz").values(), Y)
    assert not list(scratch.iterdir())


def test_several_models_are_listed():
    bundle("both/a.mlmodelc"), saved("both/b.relay", RELAY)
    assert "holds 2 models: a.mlmodelc, b.relay" in invoke("convert", "both").err


def test_a_misspelt_path():
    bundle("model.mlmodelc")
    assert "did you mean `model.mlmodelc`" in invoke("convert", "model.mlmodel").err


@pytest.mark.parametrize("fault", [{"text": MIL.replace("relu", "frob")}, {"blob": BLOB[:-4]}])
def test_errors_name_the_archive_and_the_member(fault, scratch):
    shutil.make_archive("m", "zip", ".", bundle(**fault))
    result = invoke("convert", "m.zip", "--json")
    assert result.document["errors"][0]["file"] == str(Path("m.zip/m.mlmodelc/model.mil"))
    assert scratch.name not in result.err + result.out
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("given", ["download", "download/net.aimodel"])
def test_a_core_ai_model_is_named(given):
    saved("download/net.aimodel/main.mlirb", b"ML\xefR")
    result = invoke("inspect", given)
    assert result.status == 2
    assert "net.aimodel is a model in Apple's Core AI format" in result.err
