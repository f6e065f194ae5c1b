"""Whisper's encoder from Core ML, beside PyTorch's own export: python -m benchmarks.whisper

Needs what examples/whisper does, and onnxscript. Each step runs in a process of its own.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.processes import IR2ONNX, cost_of

ROUNDS = 7
MEL = (1, 80, 3000)


def original(model: str):
    import torch
    from transformers import WhisperForConditionalGeneration

    torch.set_grad_enabled(False)
    return WhisperForConditionalGeneration.from_pretrained(model).eval(), torch.randn(MEL)


def plain_encoder(whisper):
    """Whisper's encoder with one tensor in and one out, which is what tracing needs."""
    import torch

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = whisper.model.encoder

        def forward(self, mel):
            return self.encoder(mel).last_hidden_state

    return Encoder().eval()


def save_package(whisper, mel, path: Path) -> None:
    import coremltools as ct
    import numpy as np
    import torch

    ct.convert(
        torch.jit.trace(plain_encoder(whisper), mel),
        inputs=[ct.TensorType("mel", mel.shape, dtype=np.float32)],
        outputs=[ct.TensorType("encoded", dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(path))


def package(options: argparse.Namespace) -> None:
    save_package(*original(options.model), options.folder / "encoder.mlpackage")


def export(options: argparse.Namespace) -> None:
    import torch

    whisper, mel = original(options.model)
    start = time.perf_counter()
    torch.onnx.export(plain_encoder(whisper), (mel,), options.folder / "export.onnx", verbose=False)
    print(time.perf_counter() - start)


def session(path: Path, threads: int):
    import numpy as np
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    loaded = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    feeds = {"mel": np.random.default_rng(0).standard_normal(MEL, np.float32)}
    return lambda: loaded.run(None, feeds)


def run_twice(options: argparse.Namespace) -> None:
    run = session(options.folder / f"{options.name}.onnx", options.threads)
    run(), run()


def race(options: argparse.Namespace) -> None:
    import torch

    torch.set_num_threads(options.threads)
    whisper, mel = original(options.model)
    names = "ours", "literal", "export"
    field = {name: session(options.folder / f"{name}.onnx", options.threads) for name in names}
    field["PyTorch"] = lambda: whisper.model.encoder(mel)

    def seconds(contender) -> float:
        time.sleep(0.25)  # Let the threads of the one before stop spinning.
        start = time.perf_counter()
        contender()
        return time.perf_counter() - start

    _, *rounds = ({name: seconds(run) for name, run in field.items()} for _ in range(ROUNDS + 1))
    ratios = (
        f"{name} {median(r[name] / r['ours'] for r in rounds):.2f}" for name in list(field)[1:]
    )
    print(f"ours takes {median(r['ours'] for r in rounds):.3f} s; their time / ours:", *ratios)


STEPS = {step.__name__: step for step in (package, export, run_twice, race)}


def compare(options: argparse.Namespace, folder: Path) -> None:
    def step(name: str, *more: str):
        flags = ["--model", options.model, "--threads", options.threads, "--folder", folder, *more]
        return cost_of(sys.executable, "-m", "benchmarks.whisper", "--step", name, *flags)

    step("package")
    convert = [*IR2ONNX, "convert", folder / "encoder.mlpackage", "--json", "-o"]
    ours = cost_of(*convert, folder / "ours.onnx", "--target", "cpu")
    cost_of(*convert, folder / "literal.onnx", "--no-optimize")
    theirs = step("export")
    print(f"ir2onnx convert, whole process: {ours.seconds:.1f} s, {ours.megabytes:.0f} MB")
    call = float(theirs.output.split()[-1])
    print(f"torch.onnx.export, the call alone: {call:.1f} s; its process {theirs.megabytes:.0f} MB")
    for name in "ours", "literal", "export":
        peak = step("run_twice", "--name", name).megabytes
        print(f"peak memory to load and run {name}: {peak:.0f} MB")
    print(step("race").output, end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--threads", type=int, default=2)
    for internal, kind in ("--step", str), ("--folder", Path), ("--name", str):
        parser.add_argument(internal, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        STEPS[options.step](options)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(options, Path(scratch))


if __name__ == "__main__":
    main()
