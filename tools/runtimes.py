"""Run converted cases on another runtime, and count the right, the wrong and the refused.

    python -m tools.runtimes CASES... [--runtime NAME] [--flags "--opset 21"] [--models FOLDER]

CASES are as for verify_cases.py. For an older ONNX Runtime, put it first on PYTHONPATH; a model is
then also reported if `convert` was wrong about whether that release loads it. For `web`, run
`npm install onnxruntime-web` in the current folder. --models keeps conversions for later calls.
"""

from __future__ import annotations

import argparse
import base64
import io
import json
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from ir2onnx.commands import main as ir2onnx
from ir2onnx.parity.metrics import snr
from irsource.arrays import Array
from onnxgen.targets.releases import requirement_of
from tools.verify_cases import find_cases


def onnxruntime(model: Path, feeds: dict[str, Array], names: list[str]) -> list[Array]:
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return InferenceSession(model, options, ["CPUExecutionProvider"]).run(names, feeds)


def openvino(model: Path, feeds: dict[str, Array], names: list[str]) -> list[Array]:
    sys.modules["openvino_telemetry"] = None  # It then uses a stub, which sends nothing.
    from openvino import Core

    compiled = Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(compiled(list(feeds.values())).to_tuple())


def opencv(model: Path, feeds: dict[str, Array], names: list[str]) -> list[Array]:
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    net = cv2.dnn.readNetFromONNX(str(model))
    for name, array in feeds.items():
        net.setInput(array, name)
    return list(net.forward(names))


@cache
def node_process() -> subprocess.Popen[str]:
    script = Path(__file__).with_name("runtimes_web.js").read_text()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(["node", "-e", script], text=True, **pipes)


def web(model: Path, feeds: dict[str, Array], names: list[str]) -> list[Array]:
    tensors = {
        name: [array.dtype.name, base64.b64encode(array.tobytes()).decode(), array.shape]
        for name, array in feeds.items()
    }
    print(json.dumps([str(model), tensors, names]), file=node_process().stdin, flush=True)
    reply = json.loads(node_process().stdout.readline())
    if isinstance(reply, str):
        raise RuntimeError(reply)
    return [
        np.reshape(data if kind == "string" else np.frombuffer(base64.b64decode(data), kind), dims)
        for kind, data, dims in reply
    ]


RUNTIMES = {run.__name__: run for run in (onnxruntime, web, openvino, opencv)}


def agrees(got: Array, want: Array, case: dict) -> bool:
    """Axes of size 1 are not compared, since OpenCV adds and drops them."""
    got, want = np.squeeze(got), want.squeeze()
    if got.shape != want.shape or want.dtype.kind in "USO":
        return np.array_equal(got.astype(str), want.astype(str))
    if "rtol" not in case:
        return snr(got, want) >= case["min_snr_db"]
    return np.allclose(got.astype(float), want, case["rtol"], case["atol"], equal_nan=True)


def judge(runtime: str, folder: Path, model: Path, case: dict) -> tuple[str, str]:
    graph = onnx.load(model, load_external_data=False).graph
    given = np.load(min(folder.glob("inputs*.npz")))
    expected = np.load(min(folder.glob("expected*.npz")))
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    feeds = {
        name: given[name].astype(onnx.helper.tensor_dtype_to_np_dtype(code))
        for name, code in types.items()
        if name in given
    }
    names = [value.name for value in graph.output]
    try:
        outputs = dict(zip(names, RUNTIMES[runtime](model, feeds, names), strict=True))
    except Exception as error:  # Each runtime has its own.
        return "refused", " ".join(str(error).split())[-160:]
    wrong = [name for name, want in expected.items() if not agrees(outputs[name], want, case)]
    return ("wrong", ", ".join(wrong)) if wrong else ("right", "")


def outcome(runtime: str, folder: Path, model: Path, case: dict) -> tuple[str, str]:
    if runtime == "opencv":  # It may crash.
        with ProcessPoolExecutor(1) as pool:
            result = pool.submit(judge, runtime, folder, model, case)
            return ("refused", "a crash") if result.exception() else result.result()
    verdict, reason = judge(runtime, folder, model, case)
    if runtime == "onnxruntime":
        from ir2onnx.sessions.runtime import RELEASE

        stated = requirement_of(onnx.load(model, load_external_data=False)).release
        if (stated[:2] <= RELEASE) == (verdict == "refused"):
            return verdict, f"MISSTATED as {stated}: {reason}"
        return verdict, reason * (verdict == "wrong")
    return verdict, reason


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="+", type=Path, metavar="CASES")
    parser.add_argument("--runtime", choices=RUNTIMES, default="onnxruntime")
    parser.add_argument("--flags", default="", help="more flags for `convert`")
    parser.add_argument("--models", type=Path, help="a folder that keeps the conversions")
    options, counts = parser.parse_args(), Counter()
    with TemporaryDirectory() as scratch:
        models = (options.models or Path(scratch)).resolve()
        models.mkdir(exist_ok=True)
        for folder in (case for suite in options.suites for case in find_cases(suite, scratch)):
            case = json.loads((folder / "case.json").read_text("utf-8"))
            model = models / f"{folder.parent.name}-{folder.name}.onnx"
            flags = [*case.get("args", []), *shlex.split(options.flags)]
            with chdir(folder), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                failed = not model.exists() and ir2onnx(
                    ["convert", case["source"], "-o", str(model), *flags]
                )
            verdict, reason = (
                ("not converted", "") if failed else outcome(options.runtime, folder, model, case)
            )
            counts[verdict] += 1
            if reason:
                print(f"{folder.name}: {verdict}: {reason}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))


if __name__ == "__main__":
    main()
