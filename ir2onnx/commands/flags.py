"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from ir2onnx.commands.reporting import Outcome
from ir2onnx.options import ConvertKeywords, Keywords, MissingWeights, Settings, as_path
from onnxgen.options import COMPAT_OPSETS, OPSETS, IoPrecision, Precision, Quantize, Target

Command = Callable[..., Outcome]


def path(word: str) -> Path:
    return as_path(word, "each file name")


def _pairs(context: click.Context, flag: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"write {flag.metavar}, not `{word}`")
        if pairs.setdefault(name, value) != value:
            raise click.BadParameter(f"`{name}` is given twice")
    return pairs


def _joined(context: click.Context, flag: click.Parameter, words: tuple[str, ...]) -> str | None:
    """A repeated flag means the same as one list with commas."""
    return ",".join(words) or None


def _choice(flag: str, choices: object, text: str, **more: Any) -> Callable[[Command], Command]:
    kind = click.Choice(get_args(choices), case_sensitive=False)
    return click.option(flag, type=kind, help=text, **more)


_SOURCE_FLAGS = (
    click.option(
        "--weights",
        type=path,
        help="MIL: a blob file or a folder. Relay: .params, .npz or .safetensors.",
    ),
    _choice(
        "--missing-weights",
        MissingWeights,
        "Refuse absent weights (the default), make them inputs, or make them up.",
        default="error",
    ),
    click.option(
        "--input-shape",
        metavar="NAME=1x80x3000",
        multiple=True,
        callback=_pairs,
        help="Set sizes by number, or dynamic by name: NAME=batch,80,3000. Repeatable.",
    ),
    click.option(
        "--free",
        metavar="batch,length",
        multiple=True,
        callback=_joined,
        help="Make these sizes dynamic: batch, length, height or width, as `inspect` lists them.",
    ),
    click.option(
        "--function",
        metavar="NAME",
        help="The function to take, if not main. `convert` takes several, as in prefill,infer.",
    ),
    click.option(
        "--outputs",
        metavar="A,B",
        multiple=True,
        callback=_joined,
        help="Cut the graph at these values.",
    ),
    click.option(
        "--cut-inputs",
        metavar="A,B",
        multiple=True,
        callback=_joined,
        help="Make inputs of these values, and drop what computes them.",
    ),
    click.option(
        "--rename",
        metavar="OLD=NEW",
        multiple=True,
        callback=_pairs,
        help="Give an input or output another name. Repeatable.",
    ),
    click.option("--partial", is_flag=True, help="Accept a text that is cut off."),
    _choice("--target", Target, "Where it will run. Default: portable, or the provider."),
    _choice(
        "--precision",
        Precision,
        "Type of float arithmetic. Default: source for cuda and coreml, else fp32.",
    ),
    _choice(
        "--io-precision",
        IoPrecision,
        "Type of float inputs and outputs. Default: source.",
        default="source",
    ),
    click.option(
        "--opset",
        type=click.IntRange(COMPAT_OPSETS[0], OPSETS[-1]),
        metavar="N",
        help="The ONNX opset. Default: 21, 23 where a fused operator needs it, or 13 for compat.",
    ),
    _choice("--quantize", Quantize, "Trade accuracy for speed."),
    click.option(
        "--calibrate",
        type=path,
        metavar="FOLDER",
        help="Real inputs for int8 or fp16: .npz files, pictures or WAV files.",
    ),
    click.option(
        "--split-states",
        is_flag=True,
        help="One input and output for each layer's cache, updated in place.",
    ),
    click.option(
        "--last-logits",
        is_flag=True,
        help="Compute a decoder's output layer for the last position only.",
    ),
    click.option("--expand-weights", is_flag=True, help="Store plain tensors, which load faster."),
    click.option(
        "--no-optimize",
        "optimize",
        is_flag=True,
        callback=lambda _, __, given: not given,
        help="The literal translation.",
    ),
    click.option("--explain", is_flag=True, help="Say why each fusion was made or declined."),
    click.option("--json", is_flag=True, expose_value=False, help="Print one JSON document."),
)


def source_flags(command: Command) -> Command:
    """The command receives them as `settings` and `explain`."""

    @wraps(command)
    def gathered(*arguments: Any, **flags: Any) -> Outcome:
        keywords = {name: flags.pop(name) for name in Keywords.__annotations__}
        settings = Settings.of(keywords | {"min_snr": flags.pop("budget", None)}, ConvertKeywords)
        return command(*arguments, settings=settings, **flags)

    decorated: Command = gathered
    for flag in reversed(_SOURCE_FLAGS):
        decorated = flag(decorated)
    return decorated


# It goes with `source_flags`, which puts it into the settings.
budget_flag = click.option(
    "--min-snr",
    "budget",
    type=float,
    metavar="DB",
    help="With --calibrate: leave layers in float until each output is this accurate.",
)


def provider_flag(*more: str) -> Callable[[Command], Command]:
    kind = click.Choice(["cpu", "cuda", "coreml", *more], case_sensitive=False)
    return click.option("--provider", type=kind, default="cpu", help="Where to run. Default: cpu.")


def input_flags(command: Command) -> Command:
    """The command receives them as `inputs` and `input_files`."""
    whole = click.option(
        "--inputs", type=path, metavar="IN.npz", help="Inputs by name, or rows in a CSV file."
    )
    each = click.option(
        "--input",
        "input_files",
        metavar="NAME=FILE",
        multiple=True,
        callback=_pairs,
        help="One input: a .npy file, a picture, a WAV file, or numbers such as 1,2,3. Repeatable.",
    )
    return whole(each(command))


threads_flag = click.option(
    "--threads", type=int, metavar="N", help="CPU threads. Default: one for each core."
)
