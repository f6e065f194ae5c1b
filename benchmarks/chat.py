"""A stateful int4 language model, beside llama.cpp: python -m benchmarks.chat

Needs gguf and llama-cpp-python, which compiles for this processor. A graph built by hand for ONNX
Runtime joins too. Each contender runs in a process of its own, in turns. It reads a prompt, then
decodes one token at a time. The weights are random, which changes neither time nor memory. One
thread is timed by CPU time, and several by the clock.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.processes import IR2ONNX, cost_of

PROMPT, DECODED, CONTEXT = 256, 48, 1024
# This many of the last logits show that the contenders compute the same.
COMPARED = 1000
PEER, BY_HAND = "llama.cpp", "by hand"
FLAGS = ["", "--split-states --last-logits", "--split-states --last-logits --quantize int8"]
SELF = [sys.executable, "-m", "benchmarks.chat"]


def converted(path: Path, threads: int):
    import ir2onnx
    from examples.chat.chat import Function

    return Function(ir2onnx.load(path, threads=threads))


def by_hand(path: Path, threads: int):
    import numpy as np
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings)
    binding, logits, caches = session.io_binding(), session.get_outputs()[0].name, []
    binding.bind_output(logits)
    for port in session.get_inputs()[3:]:
        caches.append(onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(port.shape, np.float32)))
        binding.bind_ortvalue_input(port.name, caches[-1])
        binding.bind_ortvalue_output(f"{port.name}_out", caches[-1])

    def step(tokens: list[int], start: int, _kept=caches):
        total = start + len(tokens)
        for name, value in ("input_ids", [tokens]), ("last", [total - 1]), ("total", total):
            binding.bind_cpu_input(name, np.array(value, np.int32))
        binding.bind_output(logits)
        session.run_with_iobinding(binding)
        return binding.get_outputs_as_ortvaluevector()[0].numpy()[0, -1].copy()

    return step


def llama_cpp(path: Path, threads: int):
    """Its C interface, which computes the logits of a prompt's last token only."""
    import llama_cpp as library
    import numpy as np

    library.llama_backend_init()
    silent = library.llama_log_callback(lambda *message: None)
    library.llama_log_set(silent, None)
    settings = library.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = CONTEXT, threads, threads
    model = library.llama_model_load_from_file(bytes(path), library.llama_model_default_params())
    context = library.llama_init_from_model(model, settings)

    def step(tokens: list[int], start: int, _kept=silent):
        library.llama_memory_seq_rm(library.llama_get_memory(context), 0, start, -1)
        ids = (library.llama_token * len(tokens))(*tokens)
        if library.llama_decode(context, library.llama_batch_get_one(ids, len(ids))):
            sys.exit("llama.cpp could not decode")
        return np.ctypeslib.as_array(library.llama_get_logits_ith(context, -1), [COMPARED]).copy()

    return step


def measure(path: Path, threads: int) -> None:
    clock = time.process_time if threads == 1 else time.perf_counter

    def timed(function, *arguments):
        start = clock()
        return function(*arguments), clock() - start

    step, load = timed({PEER: llama_cpp, BY_HAND: by_hand}.get(path.stem, converted), path, threads)
    tokens = [index * 7919 % 40000 for index in range(PROMPT + DECODED)]
    step(tokens[:PROMPT], 0)
    _, prompt = timed(step, tokens[:PROMPT], 0)
    steps = [timed(step, [tokens[start]], start) for start in range(PROMPT, len(tokens))]
    figures = {"load": load, "prompt": PROMPT / prompt, "decode": 1 / median(t for _, t in steps)}
    print(json.dumps(figures | {"logits": steps[-1][0][:COMPARED].tolist()}))


def build(folder: Path) -> None:
    from benchmarks.decoders import ByHand, CoreML, write_gguf

    CoreML(folder / "model.mlmodelc")
    ByHand(folder / f"{BY_HAND}.onnx")
    write_gguf(folder / f"{PEER}.gguf")


def race(options: argparse.Namespace, folder: Path) -> None:
    cost_of(*SELF, "--build", folder)
    models = {PEER: folder / f"{PEER}.gguf", BY_HAND: folder / f"{BY_HAND}.onnx"}
    for index, flags in enumerate(FLAGS):
        models[flags or "no flag"] = path = folder / f"{index}.onnx"
        source = folder / "model.mlmodelc"
        cost_of(*IR2ONNX, "convert", source, "-o", path, "--target", "cpu", *flags.split())
    rounds = {name: [] for name in models}
    for _ in range(options.rounds):
        for name, path in models.items():
            cost = cost_of(*SELF, "--measure", path, "--threads", options.threads)
            rounds[name].append(json.loads(cost.output) | {"peak": cost.megabytes})
    wanted = rounds[PEER][0]["logits"]
    for name, results in rounds.items():
        cells = []
        for key, unit in (
            ("decode", "tokens/s"),
            ("prompt", "tokens/s"),
            ("peak", "MB"),
            ("load", "s"),
        ):
            pairs = [
                (ours[key], peer[key]) for ours, peer in zip(results, rounds[PEER], strict=True)
            ]
            ratio = median(ours / peer for ours, peer in pairs)
            cells.append(f"{key} {median(ours for ours, _ in pairs):.3g} {unit} ({ratio:.2f})")
        error = max(abs(a - b) for a, b in zip(results[0]["logits"], wanted, strict=True))
        print(f"{name}: {', '.join(cells)}; logits within {error / max(wanted):.0%} of the peer's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.build:
        build(options.build)
    elif options.measure:
        measure(options.measure, options.threads)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            race(options, Path(scratch))


if __name__ == "__main__":
    main()
