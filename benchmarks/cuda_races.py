"""The races of benchmarks.cuda. Both sides have the same weights and inputs, and take turns."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import ir2onnx
from benchmarks.chat import DECODED, PROMPT
from benchmarks.cuda_rivals import HalfInside, Replayed, StaticDecoder, round_to_int4
from benchmarks.whisper import original, plain_encoder, save_package
from examples.chat.chat import Function
from ir2onnx.benchmark.timing import time_in_turns
from ir2onnx.options import SessionOptions
from ir2onnx.parity.metrics import snr
from ir2onnx.progress import silent
from irsource.errors import Diagnostics

Call = Callable[[], object]
Step = Callable[[list[int], int], np.ndarray]
TOKENS = [index * 7919 % 30000 for index in range(PROMPT + DECODED)]


@dataclass(frozen=True)
class Row:
    """Median milliseconds, and the median over rounds of PyTorch's time over ours."""

    name: str
    captured: bool
    snr: float
    ours: float
    theirs: float
    ratio: float


def timed(ours: Call, theirs: Call, options: argparse.Namespace) -> list[float]:
    def finished(call: Call) -> None:
        call()
        if options.device == "cuda":
            torch.cuda.synchronize()  # The whole device, so ONNX Runtime's streams too.

    calls = [lambda: finished(ours), lambda: finished(theirs)]
    our_times, their_times = np.array(time_in_turns(calls, options.rounds, silent))
    return np.median([our_times, their_times, their_times / our_times], axis=1).tolist()


class OnDevice:
    """The session that `ir2onnx.load` starts, with its input and output left on the device."""

    def __init__(self, model: Path, device: str, array: np.ndarray) -> None:
        from onnxruntime import OrtValue

        from ir2onnx.sessions.providers import PROVIDERS, start

        self.session = start(model, SessionOptions(device), Diagnostics()).session
        settings = self.session.get_provider_options()[PROVIDERS[device].name]
        self.captured = settings.get("enable_cuda_graph") == "1"
        (source,), (result,) = self.session.get_inputs(), self.session.get_outputs()
        self.input = OrtValue.ortvalue_from_numpy(array, device)
        self.output = OrtValue.ortvalue_from_shape_and_type(result.shape, np.float32, device)
        self.binding = self.session.io_binding()
        self.binding.bind_ortvalue_input(source.name, self.input)
        self.binding.bind_ortvalue_output(result.name, self.output)
        self.binding.synchronize_inputs()

    def replay(self) -> None:
        self.session.run_with_iobinding(self.binding)


def whisper(options: argparse.Namespace) -> list[Row]:
    torch.manual_seed(0)
    network, example = original(options.whisper)
    name, device, mel = Path(options.whisper).name, options.device, example.numpy()
    with TemporaryDirectory() as scratch:
        package, model = Path(scratch, "encoder.mlpackage"), Path(scratch, "encoder.onnx")
        save_package(network, example, package)
        ir2onnx.convert(package, model, target="cuda")
        theirs = Replayed(HalfInside(plain_encoder(network)).eval().to(device), device, mel)

        bound = OnDevice(model, device, mel)
        times = timed(bound.replay, theirs.replay, options)
        agreement = snr(bound.output.numpy(), theirs.output.cpu().numpy())
        rows = [Row(f"{name}, tensors on the device", bound.captured, agreement, *times)]

        with ir2onnx.load(model, device) as session:
            times = timed(lambda: session(mel), lambda: theirs(mel), options)
            # An input that neither has seen shows a replay that reads or writes a stale buffer.
            other = np.ascontiguousarray(mel[..., ::-1])
            agreement = snr(session(other)["encoded"], theirs(other))
        return [*rows, Row(f"{name}, NumPy in and out", bound.captured, agreement, *times)]


def pytorch_decoder(options: argparse.Namespace) -> Step:
    """One graph reads the prompt and one decodes. They share a cache that is just long enough."""
    model = AutoModelForCausalLM.from_pretrained(options.language_model, dtype=torch.float32)
    round_to_int4(model)
    decoder = StaticDecoder(model, len(TOKENS)).eval().to(options.device, torch.float16)

    def arrays(tokens: list[int], start: int) -> tuple[np.ndarray, np.ndarray]:
        return np.array([tokens]), start + np.arange(len(tokens))

    graphs = {n: Replayed(decoder, options.device, *arrays(TOKENS[:n], 0)) for n in (PROMPT, 1)}

    def step(tokens: list[int], start: int) -> np.ndarray:
        return graphs[len(tokens)](*arrays(tokens, start))[0, -1].astype(np.float32)

    return step


def reading(step: Step) -> Call:
    return lambda: step(TOKENS[:PROMPT], 0)


def decoding(step: Step) -> Call:
    """Each call takes the next position, so that our shapes change as they do in use."""
    positions = cycle(range(PROMPT, len(TOKENS)))
    return lambda: step([TOKENS[position := next(positions)]], position)


def chat(options: argparse.Namespace) -> list[Row]:
    torch.set_grad_enabled(False)
    theirs, rows = pytorch_decoder(options), []
    with TemporaryDirectory() as scratch:
        package = options.chat_package or Path(scratch, "chat.mlpackage")
        if not options.chat_package:
            export = [sys.executable, "-m", "examples.chat.export", package]
            subprocess.run([*export, "--model", options.language_model], check=True, stdout=2)
        for split in False, True:
            name = "int4 model, --split-states" if split else "int4 model"
            with ir2onnx.load(
                package, options.device, target="cuda", split_states=split
            ) as session:
                ours = Function(session)
                # Its lengths are flexible, so it is never captured.
                for task, calls, count in (
                    (f"a prompt of {PROMPT}", reading, 1),
                    ("one token", decoding, min(DECODED, options.rounds + 2)),
                ):
                    pair = calls(ours), calls(theirs)
                    agreement = min(snr(pair[0](), pair[1]()) for _ in range(count))
                    rows.append(Row(f"{name}, {task}", False, agreement, *timed(*pair, options)))
    return rows
