"""The trained networks that `benchmarks.int8` races, each with real inputs.

The inputs are prose from Python's manual, scikit-image's photographs, and that prose as the
`espeak-ng` program reads it. No text, photograph or voice serves both to calibrate and to test.
"""

from __future__ import annotations

import io
import re
import subprocess
import wave
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor, nn

TOKENS = 128
SIDE = 224
PHOTOGRAPHS = ["astronaut", "coffee", "brick", "coins"], ["chelsea", "rocket", "camera", "grass"]
VOICES = ["en-us", "en+f3", "en+m3", "en-us+f2"], ["en-us+m2", "en+f4", "en"]


class Case(NamedTuple):
    net: nn.Module
    calibration: list[Tensor]
    test: list[Tensor]


class Result(nn.Module):
    """A model of transformers as a function from one tensor to one, with weights that fit fp16."""

    def __init__(self, net: nn.Module, pick: Callable[[Tensor], Tensor], **constants) -> None:
        super().__init__()
        self.net, self.pick, self.constants = net.half().float().eval(), pick, constants

    def forward(self, x: Tensor) -> Tensor:
        return self.pick(self.net(x, **self.constants)[0])


def prose() -> tuple[str, str]:
    """The paragraphs of the language reference that hold no code, in two halves."""
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    plain = list(dict.fromkeys(p for p in paragraphs if re.fullmatch(r"[A-Za-z ,.]{150,}", p)))
    return " ".join(plain[::2]), " ".join(plain[1::2])


def text_encoder(name: str) -> Case:
    """The mean over the tokens, which is a sentence encoder's embedding."""
    tokenizer, parts = transformers.AutoTokenizer.from_pretrained(name), []
    for text in prose():
        words = text.split()
        passages = [" ".join(words[start:][:TOKENS]) for start in range(0, len(words) - TOKENS, 32)]
        found = tokenizer(passages[:32], max_length=TOKENS, truncation=True, return_tensors="pt")
        parts.append(list(found["input_ids"].int().split(1)))
    net, mask = transformers.AutoModel.from_pretrained(name), torch.zeros(1, 1, TOKENS, TOKENS)
    return Case(Result(net, lambda y: y.mean(1), attention_mask=mask), *parts)


def crops(names: list[str]) -> list[Tensor]:
    """Six crops of each photograph, normalized as for ImageNet."""
    import skimage

    random, found = np.random.default_rng(0), []
    for name in names:
        picture = np.atleast_3d(getattr(skimage.data, name)()) / 255
        picture = (picture - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        for top, left in random.integers(0, np.subtract(picture.shape[:2], SIDE), (6, 2)):
            crop = picture[top : top + SIDE, left : left + SIDE]
            found.append(torch.tensor(crop.transpose(2, 0, 1)[None]).float().contiguous())
    return found


def dinov2() -> Case:
    net = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    calibration, test = map(crops, PHOTOGRAPHS)
    table = net.embeddings.interpolate_pos_encoding(net.embeddings(test[0]), SIDE, SIDE)
    table = table.detach().half().float()
    net.embeddings.interpolate_pos_encoding = lambda *_: table  # Core ML has no bicubic resize.
    return Case(Result(net, lambda y: y[:, 0]), calibration, test)


def classifier(name: str) -> Case:
    """The ImageNet logits of a convolutional network from timm."""
    import timm

    net = timm.create_model(name, pretrained=True, exportable=True)
    return Case(net.half().float(), *map(crops, PHOTOGRAPHS))


def spoken(text: str, voice: str) -> np.ndarray:
    """The text as sound, at 16 kHz."""
    command = ["espeak-ng", "--stdout", "-v", voice, text]
    with wave.open(io.BytesIO(subprocess.check_output(command))) as sound:
        rate, levels = sound.getframerate(), np.frombuffer(sound.readframes(1 << 20), "<i2")
    return np.interp(np.arange(0, len(levels), rate / 16000), range(len(levels)), levels / 2**15)


def whisper_encoder(name: str) -> Case:
    extractor, parts = transformers.WhisperFeatureExtractor.from_pretrained(name), []
    for text, voices in zip(prose(), VOICES, strict=True):
        clips = [spoken(text[500 * i :][: 400 - 80 * i], voice) for i, voice in enumerate(voices)]
        features = extractor(clips, sampling_rate=16000, return_tensors="pt")["input_features"]
        parts.append(list(features.split(1)))
    net = transformers.WhisperModel.from_pretrained(name).encoder
    return Case(Result(net, lambda y: y), *parts)


CASES: dict[str, Callable[[], Case]] = {
    "minilm": partial(text_encoder, "sentence-transformers/all-MiniLM-L6-v2"),
    "distilbert": partial(text_encoder, "distilbert/distilbert-base-uncased"),
    "dinov2_small": dinov2,
    "whisper_tiny": partial(whisper_encoder, "openai/whisper-tiny"),
    "whisper_small": partial(whisper_encoder, "openai/whisper-small"),
    "resnet18": partial(classifier, "resnet18.a1_in1k"),
    "resnet50": partial(classifier, "resnet50.a1_in1k"),
    "mobilenet_v2": partial(classifier, "mobilenetv2_100.ra_in1k"),
}
