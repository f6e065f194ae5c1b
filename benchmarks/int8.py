"""Race trained networks with --quantize int8 against PyTorch's export, for speed and accuracy.

    python -m benchmarks.int8 build FOLDER  # needs torch, coremltools, transformers, timm, skimage
    python -m benchmarks.int8 race FOLDER   # needs only ir2onnx; OpenVINO joins if it is installed

`build` downloads the models from Hugging Face, and skips what FOLDER already holds. `race` prints a
table: each cell is the speed against the export, on one thread and by CPU time, and the SNR against
it on inputs that the conversion did not see. OpenVINO runs the export at its defaults.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.timing import one_thread_session, ratios

Model = Callable[[Mapping[str, np.ndarray]], np.ndarray]


def build(folder: Path, pattern: str) -> None:
    import torch

    from benchmarks.architectures import save
    from benchmarks.trained import CASES

    torch.set_grad_enabled(False)
    for name, make in CASES.items():
        if re.search(pattern, name) and not (folder / name / "test").exists():
            net, calibration, test = make()
            save(folder / name, net.eval(), test[0])
            for part, samples in ("calibration", calibration), ("test", test):
                (folder / name / part).mkdir(exist_ok=True)
                for index, x in enumerate(samples):
                    np.savez(folder / name / part / f"{index:02}.npz", x=x.numpy())
            print(f"{name}: built", flush=True)


def in_onnxruntime(path: Path) -> Model:
    session = one_thread_session(path)
    return lambda feeds: session.run(None, feeds)[0]


def in_openvino(path: Path) -> Model:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    return lambda feeds: compiled(feeds)[0].copy()


def race_one(case: Path, scratch: Path, options: argparse.Namespace) -> dict[str, str]:
    import ir2onnx

    calibrated = {"calibrate": case / "calibration"}
    flags = {"Without samples": {}, "`--calibrate`": calibrated}
    if options.min_snr:
        flags[f"`--min-snr {options.min_snr:g}`"] = calibrated | {"min_snr": options.min_snr}
    models = {}
    for index, (title, keywords) in enumerate(flags.items()):
        path = scratch / f"{index}.onnx"
        ir2onnx.convert(case / "model.mlpackage", path, target="cpu", quantize="int8", **keywords)
        models[title] = in_onnxruntime(path)
    if find_spec("openvino"):
        models["OpenVINO"] = in_openvino(case / "export.onnx")
    export = in_onnxruntime(case / "export.onnx")
    tests = [dict(np.load(path)) for path in sorted(case.glob("test/*.npz"))]
    runs = [partial(model, tests[0]) for model in (export, *models.values())]
    _, times = ratios(runs[0], runs[1:], options.rounds)
    expected, cells = np.array([*map(export, tests)], float), {}
    for (title, model), time in zip(models.items(), times, strict=True):
        noise = np.square([*map(model, tests)] - expected).sum() + 1e-30
        cells[title] = f"{1 / time:.2f}, {10 * np.log10(np.square(expected).sum() / noise):.0f} dB"
    return cells


def race(options: argparse.Namespace) -> None:
    found = (path.parent for path in sorted(options.folder.glob("*/calibration")))
    cases = [case for case in found if re.search(options.k, case.name)]
    if not cases:
        sys.exit(f"nothing to race in {options.folder}: run `build` first")
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            cells = race_one(case, Path(scratch), options)
        if case is cases[0]:
            print(f"| Network | {' | '.join(cells)} |\n|{'---|' * (len(cells) + 1)}")
        print(f"| {case.name} | {' | '.join(cells.values())} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["build", "race"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", default="", help="only networks whose name matches this pattern")
    parser.add_argument("--min-snr", type=float, help="add a column with this accuracy budget")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.step == "build":
        build(options.folder, options.k)
    else:
        race(options)


if __name__ == "__main__":
    main()
