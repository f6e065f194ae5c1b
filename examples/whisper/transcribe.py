"""Take Whisper's encoder through Core ML to ONNX, and transcribe speech with it.

python examples/whisper/transcribe.py speech.wav
"""

import argparse
import sys
import wave
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

import ir2onnx

RATE = 16_000
LONGEST_SECONDS = 30


class Encoder(torch.nn.Module):
    """Whisper's encoder with one tensor in and one out, which is what tracing needs."""

    def __init__(self, whisper):
        super().__init__()
        self.encoder = whisper.model.encoder

    def forward(self, mel):
        return self.encoder(mel).last_hidden_state


def read_speech(path):
    """The first 30 seconds of a 16-bit WAV file, as mono at 16 kHz."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2 or not file.getnframes():
            raise wave.Error("it holds no 16-bit samples")
        rate, channels = file.getframerate(), file.getnchannels()
        frames = np.frombuffer(file.readframes(LONGEST_SECONDS * rate), "<i2")
    samples = frames.reshape(-1, channels).mean(axis=1) / 2**15
    count = round(len(samples) * RATE / rate)
    return np.fft.irfft(np.fft.rfft(samples), count) * RATE / rate


def save_package(whisper, mel, path):
    traced = torch.jit.trace(Encoder(whisper).eval(), mel)
    package = ct.convert(
        traced,
        inputs=[ct.TensorType("mel", mel.shape, dtype=np.float32)],
        outputs=[ct.TensorType("encoded", dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    )
    package.save(str(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path, help="a 16-bit WAV file of English speech")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--folder", type=Path, default=Path("build/whisper"), help="for the models")
    options = parser.parse_args()
    try:
        samples = read_speech(options.speech)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"cannot read {options.speech}: {error}")

    processor = WhisperProcessor.from_pretrained(options.model)
    whisper = WhisperForConditionalGeneration.from_pretrained(options.model).eval()
    mel = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features

    options.folder.mkdir(parents=True, exist_ok=True)
    package, converted = options.folder / "encoder.mlpackage", options.folder / "encoder.onnx"
    save_package(whisper, mel, package)
    ir2onnx.convert(package, converted)
    with ir2onnx.load(converted) as encoder:
        encoded = torch.from_numpy(encoder(mel=mel.numpy())["encoded"])

    def transcribe(**source):
        tokens = whisper.generate(**source, language="en", task="transcribe")
        return processor.decode(tokens[0], skip_special_tokens=True).strip()

    original = transcribe(input_features=mel)
    # The decoder is given no audio here, only what the ONNX encoder made of it.
    ours = transcribe(encoder_outputs=BaseModelOutput(last_hidden_state=encoded))
    print(f"PyTorch: {original}\nONNX:    {ours}")
    return 0 if ours == original else 1


if __name__ == "__main__":
    with torch.no_grad():
        sys.exit(main())
