"""Race many architectures, through Core ML, against their PyTorch exports.

    python -m benchmarks.architectures build FOLDER  # needs torch, coremltools, timm, transformers
    python -m benchmarks.architectures race FOLDER   # needs only ir2onnx

`build` skips what FOLDER already holds. `race` times one thread by CPU time, so other work on the
machine disturbs it little. A ratio is the export's time over ours: above 1, we are faster.

With `--quantize int8`, a second ratio is against our own model without the flag. `--calibrate` adds
samples of noise like the test input, which is all that suits a network with seeded weights.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.timing import Runner, ratios, runner

LOWEST_RATIO = 0.9
# coremltools rounds the weights to fp16 again after folding batch norms into them.
LOWEST_SNR_DB = 30
LOWEST_INT8_SNR_DB = 15
SAMPLES = 16


def build(folder: Path, pattern: str) -> int:
    import torch

    from benchmarks.zoo import NETWORKS, seeded

    torch.set_grad_enabled(False)
    failed = False
    for name in NETWORKS:
        if re.search(pattern, name) and not (folder / name / "arrays.npz").exists():
            try:
                save(folder / name, *seeded(name))
                print(f"{name}: built", flush=True)
            except Exception as error:  # The other networks are still worth building.
                print(f"{name}: {type(error).__name__}: {error}", flush=True)
                failed = True
    return int(failed)


def save(folder: Path, net, x) -> None:
    import coremltools as ct
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    y = net(x)
    ct.convert(
        torch.jit.trace(net, x, check_trace=False),
        inputs=[ct.TensorType("x", x.shape, x.numpy().dtype.type)],
        outputs=[ct.TensorType("y", dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))
    torch.onnx.export(net, (x,), folder / "export.onnx", input_names=["x"], dynamo=False)
    np.savez(folder / "arrays.npz", x=x.numpy(), y=y.numpy())


def samples_like(x: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    random = np.random.default_rng(1)
    for _ in range(SAMPLES):
        is_float = x.dtype.kind == "f"
        made = (
            random.normal(0, x.std(), x.shape) if is_float else random.integers(0, x.max(), x.shape)
        )
        yield {"x": made.astype(x.dtype)}


def race_one(case: Path, options: argparse.Namespace) -> tuple[float, list[float], float]:
    """Our seconds, the ratios to the export and to our model without --quantize, and our SNR."""
    import ir2onnx

    arrays = np.load(case / "arrays.npz")
    feeds, expected = {"x": arrays["x"]}, arrays["y"].astype(float)
    samples = samples_like(arrays["x"]) if options.calibrate else None
    with tempfile.TemporaryDirectory() as scratch:

        def converted(name: str, **flags) -> Runner:
            path = Path(scratch, name)
            ir2onnx.convert(case / "model.mlpackage", path, target=options.target, **flags)
            return runner(path, feeds)

        ours = converted("ours.onnx", quantize=options.quantize, calibrate=samples)
        rivals = [runner(case / "export.onnx", feeds)]
        rivals += [converted("float.onnx")] if options.quantize else []
        snr = 10 * np.log10(np.sum(expected**2) / np.sum((ours()[0] - expected) ** 2))
        return *ratios(ours, rivals, options.rounds), snr


def race(options: argparse.Namespace) -> int:
    found, wrong = {}, []
    lowest_snr = LOWEST_INT8_SNR_DB if options.quantize else LOWEST_SNR_DB
    for path in sorted(options.folder.glob("*/arrays.npz")):
        name = path.parent.name
        if not re.search(options.k, name):
            continue
        seconds, found[name], snr = race_one(path.parent, options)
        wrong += [] if snr >= lowest_snr else [name]
        speeds = "  ".join(f"{ratio:.2f}" for ratio in found[name])
        print(f"{name:30} {1e3 * seconds:7.1f} ms  {speeds}  {snr:3.0f} dB", flush=True)
    if not found:
        sys.exit(f"nothing to race in {options.folder}: run `build` first")
    slowest = min(found, key=lambda name: min(found[name]))
    lowest, mean = min(found[slowest]), geometric_mean(each[0] for each in found.values())
    print(f"{len(found)} networks; lowest {lowest:.2f} ({slowest}); geomean {mean:.2f}")
    if wrong:
        print(f"under {lowest_snr} dB against PyTorch:", *wrong)
    return int(lowest < LOWEST_RATIO or bool(wrong))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["build", "race"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", default="", help="only networks whose name matches this pattern")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--quantize", choices=["int8"])
    parser.add_argument("--calibrate", action="store_true", help="with --quantize: on noise")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    if options.step == "build":
        return build(options.folder, options.k)
    return race(options)


if __name__ == "__main__":
    sys.exit(main())
