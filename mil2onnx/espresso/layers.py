"""The source layers that each compiled layer stands for.

Only what real files confirm is here: a source beside its compiled form, or a trained model that
gives the right answers. The docstring of the package lists the evidence for each type.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mil2onnx.espresso.attributes import (
    AXES,
    UNCONFIRMED,
    Attributes,
    Operands,
    SourceLayer,
    source_layer,
)
from mil2onnx.espresso.views import VIEWS
from mil2onnx.neuralnetwork.weights import External, ExternalCodes
from mil2onnx.proto.records import Record


def _activation(kind: str, **fields: float) -> list[SourceLayer]:
    return source_layer("activation", **{kind: Record("AlphaBeta", **fields)})


def _borders(a: Attributes) -> Record:
    sides = ("pad_t", "pad_b"), ("pad_l", "pad_r")
    edges = [
        Record("Edges", startEdgeSize=a.integer(s), endEdgeSize=a.integer(e)) for s, e in sides
    ]
    return Record("Borders", borderAmounts=edges)


def _pair(a: Attributes, prefix: str, default: int | None = None) -> list[int]:
    return [a.integer(prefix + axis, default) for axis in "yx"]


def _weights_and_bias(a: Attributes) -> dict[str, Any]:
    weights: External | ExternalCodes
    if "W_U8" in a:
        scale, bias = a.blob("per_ch_qscale"), a.blob("per_ch_qbias")
        weights = ExternalCodes(a.blob("W_U8", "uint8"), scale, bias)
    else:
        is_half = "blob_weights_f16" in a
        weights = a.blob("blob_weights_f16", "fp16") if is_half else a.blob("blob_weights")
    if a.flag("has_biases"):
        return {"weights": weights, "hasBias": True, "bias": a.blob("blob_biases")}
    return {"weights": weights}


def _padding(a: Attributes, **others: int) -> dict[str, Record]:
    """`others` has further codes of `pad_mode`, by what they mean."""
    meanings = {0: "custom", 1: "same", 4: "same_lower"} | {n: m for m, n in others.items()}
    if (mode := a.choice("pad_mode", meanings)) == "custom":
        return {"valid": Record("Valid", paddingAmounts=_borders(a))}
    a.only(pad_t=0, pad_b=0, pad_l=0, pad_r=0)
    return {} if mode == "valid" else {"same": Record("Same", asymmetryMode=mode)}


def convolution(a: Attributes, x: Operands, **fields: Any) -> list[SourceLayer]:
    a.only(fused_tanh=0, has_batch_norm=0, n_parallel=1, pad_fill_mode=0, pad_value=0)
    groups = a.integer("n_groups") or 1
    layers = source_layer(
        "convolution",
        outputChannels=a.integer("C"),
        kernelChannels=a.integer("K") // (1 if "isDeconvolution" in fields else groups),
        nGroups=groups,
        kernelSize=_pair(a, "N"),
        stride=_pair(a, "stride_", 1),
        dilationFactor=_pair(a, "dilation_", 1),
        **_padding(a),
        **_weights_and_bias(a),
        **fields,
    )
    return layers + _activation("ReLU") * a.flag("fused_relu")


def deconvolution(a: Attributes, x: Operands) -> list[SourceLayer]:
    if "W_U8" in a:
        a.fault(f"`W_U8` {UNCONFIRMED} for this type")
    stated = [a.integer(f"deconv_out_{axis}", 0) for axis in ("height", "width")]
    return convolution(a, x, isDeconvolution=True, outputShape=stated * all(stated))


def inner_product(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(has_tanh=0, has_prelu=0)
    if "W_U8" in a:
        a.fault(f"`W_U8` {UNCONFIRMED} for this type")
    fields = {"outputChannels": a.integer("nC"), **_weights_and_bias(a)}
    if a.flag("is_lookup"):
        layers = source_layer("embedding", inputDim=a.integer("nB"), **fields)
    else:
        layers = source_layer("innerProduct", inputChannels=a.integer("nB"), **fields)
    return layers + _activation("ReLU") * a.flag("has_relu")


def pool(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(pad_fill_mode=0, pad_value=0)
    fields: dict[str, Any] = {
        "type": a.choice("avg_or_max", {0: "avg", 1: "max"}),
        "kernelSize": _pair(a, "size_"),
        "stride": _pair(a, "stride_", 1),
        "avgPoolExcludePadding": a.flag("average_count_exclude_padding"),
    }
    if a.flag("is_global"):
        a.ignore("pad_mode", "top_shape_style")
        a.only(pad_t=0, pad_b=0, pad_l=0, pad_r=0)
        return source_layer("pooling", globalPooling=True, **fields)
    if not a.choice("top_shape_style", {0: False, 2: True}, 0):
        return source_layer("pooling", **fields, **_padding(a, valid=2))
    top, left = a.integer("pad_t", 0), a.integer("pad_l", 0)
    a.only(pad_mode=0, pad_b=top, pad_r=left)
    rounded_up = Record("Complete", paddingAmounts=[top, left])
    return source_layer("pooling", includeLastPixel=rounded_up, **fields)


def activation(a: Attributes, x: Operands) -> list[SourceLayer]:
    kinds = {0: "ReLU", 1: "tanh", 2: "leakyReLU", 3: "sigmoid", 6: "linear", 7: "sigmoidHard"}
    if (kind := a.choice("mode", kinds)) in ("linear", "sigmoidHard"):
        return _activation(kind, alpha=a.real("alpha", 1), beta=a.real("beta"))
    slope = {"alpha": a.real("alpha", 1)} if kind == "leakyReLU" else {}
    a.ignore("alpha", "beta")
    return _activation(kind, **slope)


def elementwise(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(beta=0, fused_relu=0)
    a.ignore("nd_mode")
    kinds = {0: "add", 1: "multiply", 10: "inverse", 25: "threshold", 27: "exp", 33: "subtract"}
    kind = a.choice("operation", kinds)
    if x.count > 1 or kind in ("inverse", "exp"):
        a.only(alpha=1)
    alpha = a.real("alpha", 1)
    if kind == "subtract":
        return source_layer("subtractBroadcastable")
    return (
        source_layer(kind, alpha=alpha)
        if kind in ("add", "multiply")
        else source_layer("unary", type=kind, alpha=alpha)
    )


def batchnorm(a: Attributes, x: Operands) -> list[SourceLayer]:
    """A batch norm with four values for each channel. An instance norm uses the first two."""
    a.ignore("training_momentum")
    table = replace(a.blob("blob_batchnorm_params"), parts=4, interleaved=True)
    names = ("gamma", "beta", "mean", "variance")
    fields: dict[str, Any] = {name: replace(table, part=part) for part, name in enumerate(names)}
    if a.flag("training"):
        a.choice("training_instancenorm", {1: True}, 0)
        fields |= {"computeMeanVar": True, "instanceNormalization": True}
        fields["epsilon"] = a.real("training_eps")
    else:
        a.only(training_instancenorm=0)
        a.ignore("training_eps")
        fields["storesDeviation"] = True
    return source_layer("batchnorm", channels=a.integer("C"), **fields)


def general_padding(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(pad_pad_mode=0, pad_fill_mode=0, pad_value=0)
    return source_layer("padding", constant=Record("Fill"), paddingAmounts=_borders(a))


def tensor_zero_pad(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.choice("nd_mode", {1: True}, 0)
    amounts = [a.integer(f"pads_{index}") for index in range(2 * len(x.shape))]
    a.only(value=0, **{f"pads_{index}": 0 for index in range(64)})
    return source_layer("constantPad", padAmounts=amounts)


def upsample(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(mode=0, align_corners=0, is_legacy_mode=1, use_fractional_scale_factors=0)
    a.only(fractional_scaling_factor_x=1, fractional_scaling_factor_y=1)
    return source_layer("upsample", scalingFactor=_pair(a, "scaling_factor_"))


def reduce(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(use_version=1)
    return source_layer(
        "reduce", mode=a.choice("mode", {0: "sum"}), axis=a.choice("axis_mode", {4: "C"})
    )


def softmax(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(C=2)
    return source_layer("softmax")


def load_constant(a: Attributes, x: Operands) -> list[SourceLayer]:
    shape, data = [1, *map(a.integer, AXES[1:])], a.blob("constant_blob")
    rank = a.integer("nd_rank", 0)
    if rank > 0:
        return source_layer("loadConstantND", shape=shape[-rank:], data=data)
    return source_layer("loadConstant", shape=shape, data=data)


# The gates of a compiled LSTM, in the order of its rows.
_GATES = ("inputGate", "forgetGate", "outputGate", "blockInput")
_KERAS_ACTIVATIONS = {
    "internal_nonlinearity": 3,
    "nonlinearity": 0,
    "internal_nonlinearity_second": 0,
}


def rnn_arch(a: Attributes, x: Operands) -> list[SourceLayer]:
    """An LSTM in one direction, with the activations that Keras gives it."""
    a.only(arch=1, mode=0, alpha=1, beta=1, max_batch_size=1, quantization_mode=0)
    a.only(encoder_bidirectional_mode=0, coupled_input_forget=0, lstm_has_peepholes=0)
    a.only(bias_vector_flag=1, forget_bias=0, lstm_forget_bias=1)
    for stem, code in _KERAS_ACTIVATIONS.items():
        a.only(**{f"{stem}_type": code, f"{stem}_alpha": 1, f"{stem}_beta": 1})
        a.ignore(*(f"{stem}_bidir_{part}" for part in ("type", "alpha", "beta")))
    a.ignore("W_x_reverse", "W_h_reverse", "b_reverse")
    parts = {
        "WeightMatrix": a.blob("W_x"),
        "RecursionMatrix": a.blob("W_h"),
        "BiasVector": a.blob("b"),
    }
    gates = {
        gate + part: replace(blob, part=index, parts=4)
        for part, blob in parts.items()
        for index, gate in enumerate(_GATES)
    }
    settings = Record(
        "LSTM",
        sequenceOutput=a.flag("encoder_output_sequence"),
        hasBiasVectors=True,
        cellClipThreshold=a.real("cell_clip_threshold"),
    )
    return source_layer(
        "uniDirectionalLSTM",
        inputVectorSize=a.integer("input_size"),
        outputVectorSize=a.integer("hidden_size"),
        activations=[_activation(kind)[0][1] for kind in ("sigmoidHard", "tanh", "tanh")],
        params=settings,
        weightParams=Record("Gates", **gates),
    )


TYPES: dict[str, Callable[[Attributes, Operands], list[SourceLayer]]] = {
    **VIEWS,
    "activation": activation,
    "batchnorm": batchnorm,
    "convolution": convolution,
    "deconvolution": deconvolution,
    "elementwise": elementwise,
    "general_padding": general_padding,
    "inner_product": inner_product,
    "load_constant": load_constant,
    "pool": pool,
    "reduce": reduce,
    "rnn_arch": rnn_arch,
    "softmax": softmax,
    "softmax_nd": lambda a, x: source_layer("softmaxND", axis=a.integer("nd_axis")),
    "tensor_zero_pad": tensor_zero_pad,
    "upsample": upsample,
}
