"""Transcribe speech with a converted Core ML encoder and decoder of Whisper."""

import argparse
import sys
from pathlib import Path

import numpy as np
import soundfile

import ir2onnx

MODEL = "openai/whisper-tiny"
RATE = 16_000
WINDOW = 30 * RATE
HIDDEN = -1e4


class Decoder:
    """Decodes one window of speech. The caches are ordinary inputs, so they are kept here."""

    def __init__(self, session, encoded):
        self.session, self.position = session, 0
        self.feeds = {name: np.zeros(p.shape, p.dtype) for name, p in session.inputs.items()}
        self.feeds["encoder_output_embeds"] = encoded
        self.feeds["decoder_key_padding_mask"][:] = HIDDEN
        self.context = self.feeds["key_cache"].shape[-1]

    def logits_after(self, token):
        feeds, position = self.feeds, self.position
        feeds["input_ids"][0], feeds["cache_length"][0] = token, position
        feeds["kv_cache_update_mask"][0] = np.arange(self.context) == position
        feeds["decoder_key_padding_mask"][0, position] = 0
        outputs = self.session(feeds)
        for name in "key_cache", "value_cache":
            feeds[name][..., position] = outputs[f"{name}_updates"][..., 0]
        self.position += 1
        return outputs["logits"].reshape(-1).astype(np.float32)

    def generate(self, prompt, end):
        """The likeliest token each time. Those after `end` are times and languages, not text."""
        for token in prompt[:-1]:
            self.logits_after(token)
        token = prompt[-1]
        while self.position < self.context:
            token = int(self.logits_after(token)[: end + 1].argmax())
            if token == end:
                return
            yield token


def encode(session, mel):
    """`mel` is a log-mel spectrogram, [1, bands, frames]."""
    return session(mel[:, :, None])["encoder_output_embeds"]


def read_speech(path):
    """A recording as one channel at 16 kHz."""
    with path.open("rb") as stream:
        frames, rate = soundfile.read(stream, always_2d=True)
    count = round(len(frames) * RATE / rate)
    return np.fft.irfft(np.fft.rfft(frames.mean(axis=1)), count) * RATE / rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="an .onnx file from `ir2onnx convert`, or its source")
    parser.add_argument("decoder", help="the same for the decoder")
    parser.add_argument("speech", type=Path, help="a WAV, FLAC or MP3 file")
    parser.add_argument("--language", default="en")
    parser.add_argument("--tokenizer", default=MODEL, help="a Hugging Face name, or a folder")
    options = parser.parse_args()
    try:
        samples = read_speech(options.speech)
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        parser.error(f"cannot read speech from {options.speech}: {error}")
    from transformers import WhisperProcessor

    processor = WhisperProcessor.from_pretrained(options.tokenizer)
    tokenizer = processor.tokenizer
    tokenizer.set_prefix_tokens(options.language, "transcribe", predict_timestamps=False)
    encoder, decoder = ir2onnx.load(options.encoder), ir2onnx.load(options.decoder)
    for start in range(0, len(samples), WINDOW):
        window = processor(samples[start : start + WINDOW], sampling_rate=RATE, return_tensors="np")
        decoding = Decoder(decoder, encode(encoder, window.input_features))
        tokens = list(decoding.generate(tokenizer.prefix_tokens, tokenizer.eos_token_id))
        print(tokenizer.decode(tokens, clean_up_tokenization_spaces=False).strip())


if __name__ == "__main__":
    try:
        main()
    except ir2onnx.Error as error:
        sys.exit(str(error))
