"""Whisper from Core ML, beside CTranslate2, faster-whisper's engine: python -m benchmarks.speech

Needs what examples/whisper does, and ctranslate2. The contenders take turns on one thread, and are
timed by CPU time. Each encodes one window of 30 seconds, reads the prompt and writes a fixed number
of tokens, so no recording is needed. A token's time is all that follows the encoder, divided by
the tokens written.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import ctranslate2
import numpy as np
from transformers import WhisperProcessor

import ir2onnx
from examples.whisper.export import MODEL, export
from examples.whisper.transcribe import RATE, Decoder, encode

TOKENS = 48
# The arithmetic of the peer, and our options that compare with it.
RACES = {"float32": {}, "int8": {"quantize": "int8"}}


def ours(folder: Path, options: dict, prompt: list[int], end: int):
    encoder, decoder = (
        ir2onnx.load(folder / f"{part}.mlpackage", threads=1, **options)
        for part in ("encoder", "decoder")
    )

    def decode(encoded) -> int:
        decoding, token = Decoder(decoder, encoded), prompt[-1]
        for earlier in prompt[:-1]:
            decoding.logits_after(earlier)
        for _ in range(TOKENS):
            token = decoding.logits_after(token)[:end].argmax()
        return TOKENS

    return lambda mel: encode(encoder, mel), decode


def peer(folder: Path, arithmetic: str, prompt: list[int], end: int):
    model = ctranslate2.models.Whisper(str(folder), compute_type=arithmetic, intra_threads=1)
    # It writes at most half of `max_length` tokens.
    plain = {"beam_size": 1, "suppress_blank": False, "suppress_tokens": [end]}

    def decode(encoded) -> int:
        (result,) = model.generate(encoded, [prompt], max_length=2 * TOKENS, **plain)
        return len(result.sequences_ids[0])

    return lambda mel: model.encode(ctranslate2.StorageView.from_array(mel)), decode


def timed(contender, mel: np.ndarray) -> list[float]:
    """The seconds of the encoder, of a token and of the whole window."""
    run_encoder, decode = contender
    start = time.process_time()
    encoded = run_encoder(mel)
    middle = time.process_time()
    written = decode(encoded)
    token = (time.process_time() - middle) / written
    return [middle - start, token, middle - start + TOKENS * token]


def race(model: str, folder: Path, rounds: int) -> None:
    if not (folder / "decoder.mlpackage").exists():
        export(model, folder)
    if not (converted := folder / "ctranslate2").exists():
        ctranslate2.converters.TransformersConverter(model).convert(str(converted))
    processor = WhisperProcessor.from_pretrained(model)
    processor.tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=False)
    task = processor.tokenizer.prefix_tokens, processor.tokenizer.eos_token_id
    noise = np.random.default_rng(0).normal(0, 0.1, 10 * RATE)
    mel = processor(noise, sampling_rate=RATE, return_tensors="np").input_features
    print(
        f"| {model} | Encoder, ms | Token, ms | Window of {TOKENS} tokens, ms |\n|---|---|---|---|"
    )
    for arithmetic, options in RACES.items():
        pair = ours(folder, options, *task), peer(converted, arithmetic, *task)
        times = np.array([[timed(who, mel) for who in pair] for _ in range(rounds + 1)])[1:]
        (mine, theirs), speeds = 1e3 * np.median(times, 0), np.median(times[:, 1] / times[:, 0], 0)
        cells = (f"{ms:.1f} ({speed:.2f})" for ms, speed in zip(mine, speeds, strict=True))
        print(f"| Ours, {'`--quantize int8`' if options else 'exact'} | {' | '.join(cells)} |")
        print(f"| CTranslate2, {arithmetic} | {' | '.join(f'{ms:.1f}' for ms in theirs)} |")
    print("In brackets is our speed as a multiple of the peer's in the next row.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="keeps the exported models for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        race(options.model, options.folder or Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
