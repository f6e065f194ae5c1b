"""The traits of each operator, in one table. Passes match on the sets derived from it.

An operator without a row has no traits, so generic passes leave it alone. A contrib operator
or a pseudo-op is listed without its domain: `com.microsoft.BiasGelu` has the row `BiasGelu`.
"""

from __future__ import annotations

from enum import Flag, auto
from typing import NamedTuple

# An additive mask hides a score with this number or a lower one: the softmax gives it weight 0.
MASK_LEVEL = -1e4


class Trait(Flag):
    UNARY = auto()  # Elementwise on input 0; any other inputs are scalars.
    BROADCAST = auto()  # Elementwise on all inputs, with NumPy broadcasting.
    COMMUTATIVE = auto()
    REDUCTION = auto()  # Takes `axes` as input 1, and has `keepdims`.
    LAYOUT = auto()  # Only copies or selects elements, so it is exact in every type.
    RESHAPE = auto()  # Keeps the elements in their order.
    REPEAT = auto()
    PRODUCT = auto()  # Its cost is in matrix products.
    ATTENTION = auto()
    NORM = auto()  # Normalizes by statistics of its own input.
    TRAILING_AXES = auto()  # A norm over the axes from `axis` on, with a scale of their shape.
    RANDOM = auto()  # Never folded or merged.
    SUM = auto()  # The result grows with the length of an axis.
    BOUNDED = auto()  # The result is small whatever the input.
    LOGARITHMIC = auto()  # The result fits fp16 for any fp32 input.
    OVERFLOWING = auto()  # The result can overflow fp16 for ordinary inputs.
    OPSET_23 = auto()  # A standard fused operator that older opsets lack.
    FP16 = auto()  # May run in fp16 under --precision fp16.


class Row(NamedTuple):
    """An operator's traits, and the name under which reports count it as a fusion."""

    traits: Trait
    fusion: str | None = None


T = Trait
OPERATORS = {
    # Elementwise, one operand
    "Abs": Row(T.UNARY | T.FP16),
    "Acos": Row(T.UNARY),
    "Acosh": Row(T.UNARY),
    "Asin": Row(T.UNARY),
    "Asinh": Row(T.UNARY | T.LOGARITHMIC),
    "Atan": Row(T.UNARY | T.BOUNDED),
    "Atanh": Row(T.UNARY),
    "BiasGelu": Row(T.FP16, fusion="gelu"),
    "BitwiseNot": Row(T.UNARY),
    "Cast": Row(T.UNARY | T.FP16),
    "Ceil": Row(T.UNARY),
    "Celu": Row(T.UNARY),
    "Clip": Row(T.UNARY | T.FP16),
    "Cos": Row(T.UNARY | T.BOUNDED),
    "Cosh": Row(T.UNARY | T.OVERFLOWING),
    "Elu": Row(T.UNARY | T.FP16),
    "Erf": Row(T.UNARY | T.BOUNDED | T.FP16),
    "Exp": Row(T.UNARY | T.OVERFLOWING),
    "FastGelu": Row(T.FP16, fusion="gelu"),
    "Floor": Row(T.UNARY),
    "Gelu": Row(T.UNARY | T.FP16, fusion="gelu"),
    "HardSigmoid": Row(T.UNARY | T.BOUNDED | T.FP16),
    "HardSwish": Row(T.UNARY | T.FP16),
    "Identity": Row(T.UNARY | T.LAYOUT | T.FP16),
    "IsInf": Row(T.UNARY),
    "IsNaN": Row(T.UNARY),
    "LeakyRelu": Row(T.UNARY | T.FP16),
    "Log": Row(T.UNARY | T.LOGARITHMIC),
    "Mish": Row(T.UNARY),
    "Neg": Row(T.UNARY | T.FP16),
    "Not": Row(T.UNARY),
    "QuantizeLinear": Row(T.UNARY),  # We write it with one scale only.
    "Reciprocal": Row(T.UNARY),
    "Relu": Row(T.UNARY | T.FP16),
    "Round": Row(T.UNARY),
    "Selu": Row(T.UNARY | T.FP16),
    "Sigmoid": Row(T.UNARY | T.BOUNDED | T.FP16),
    "Sign": Row(T.UNARY | T.BOUNDED | T.FP16),
    "Sin": Row(T.UNARY | T.BOUNDED),
    "Sinh": Row(T.UNARY | T.OVERFLOWING),
    "Softplus": Row(T.UNARY | T.FP16),
    "Softsign": Row(T.UNARY | T.BOUNDED | T.FP16),
    "Sqrt": Row(T.UNARY),
    "Tan": Row(T.UNARY | T.OVERFLOWING),
    "Tanh": Row(T.UNARY | T.BOUNDED | T.FP16),
    "ThresholdedRelu": Row(T.UNARY | T.FP16),
    # Elementwise, with broadcasting
    "Add": Row(T.BROADCAST | T.COMMUTATIVE | T.FP16),
    "And": Row(T.BROADCAST | T.COMMUTATIVE),
    "BitShift": Row(T.BROADCAST),
    "BitwiseAnd": Row(T.BROADCAST),
    "BitwiseOr": Row(T.BROADCAST),
    "BitwiseXor": Row(T.BROADCAST),
    "Div": Row(T.BROADCAST | T.FP16),
    "Equal": Row(T.BROADCAST | T.COMMUTATIVE | T.FP16),
    "Greater": Row(T.BROADCAST | T.FP16),
    "GreaterOrEqual": Row(T.BROADCAST | T.FP16),
    "Less": Row(T.BROADCAST | T.FP16),
    "LessOrEqual": Row(T.BROADCAST | T.FP16),
    "Max": Row(T.BROADCAST | T.FP16),
    "Min": Row(T.BROADCAST | T.FP16),
    "Mod": Row(T.BROADCAST),
    "Mul": Row(T.BROADCAST | T.COMMUTATIVE | T.FP16),
    "Or": Row(T.BROADCAST | T.COMMUTATIVE),
    "PRelu": Row(T.BROADCAST | T.FP16),
    "Pow": Row(T.BROADCAST),
    "Sub": Row(T.BROADCAST | T.FP16),
    "Sum": Row(T.BROADCAST | T.FP16),
    "Where": Row(T.BROADCAST | T.LAYOUT | T.FP16),
    "Xor": Row(T.BROADCAST | T.COMMUTATIVE),
    # Quantized arithmetic. These keep their domain, as generic passes match and rebuild them.
    "fused.Dequantize": Row(T.BROADCAST),
    "fused.Quantize": Row(T.BROADCAST),
    "fused.Rescale": Row(T.BROADCAST),
    "fused.RoundAway": Row(T.UNARY),
    # Reductions
    "ArgMax": Row(T.FP16),
    "ArgMin": Row(T.FP16),
    "CumSum": Row(T.SUM | T.FP16),
    "ReduceL1": Row(T.REDUCTION | T.SUM),
    "ReduceL2": Row(T.REDUCTION),
    "ReduceLogSum": Row(T.REDUCTION | T.LOGARITHMIC),
    "ReduceLogSumExp": Row(T.REDUCTION | T.LOGARITHMIC),
    "ReduceMax": Row(T.REDUCTION | T.FP16),
    "ReduceMean": Row(T.REDUCTION | T.FP16),
    "ReduceMin": Row(T.REDUCTION | T.FP16),
    "ReduceProd": Row(T.REDUCTION | T.OVERFLOWING),
    "ReduceSum": Row(T.REDUCTION | T.SUM | T.FP16),
    "ReduceSumSquare": Row(T.REDUCTION | T.OVERFLOWING),
    "TopK": Row(T.FP16),
    # Data movement
    "Concat": Row(T.LAYOUT | T.FP16),
    "DepthToSpace": Row(T.LAYOUT | T.FP16),
    "Expand": Row(T.LAYOUT | T.REPEAT | T.FP16),
    "Flatten": Row(T.LAYOUT | T.RESHAPE | T.FP16),
    "Gather": Row(T.LAYOUT | T.FP16),
    "GatherElements": Row(T.LAYOUT | T.FP16),
    "GatherND": Row(T.LAYOUT | T.FP16),
    "Pad": Row(T.LAYOUT | T.FP16),
    "Reshape": Row(T.LAYOUT | T.RESHAPE | T.FP16),
    "ScatterElements": Row(T.FP16),
    "ScatterND": Row(T.FP16),
    "Slice": Row(T.LAYOUT | T.FP16),
    "SpaceToDepth": Row(T.LAYOUT | T.FP16),
    "Split": Row(T.LAYOUT | T.FP16),
    "Squeeze": Row(T.LAYOUT | T.RESHAPE | T.FP16),
    "Tile": Row(T.LAYOUT | T.REPEAT | T.FP16),
    "Transpose": Row(T.LAYOUT | T.FP16),
    "Trilu": Row(T.LAYOUT | T.FP16),
    "Unsqueeze": Row(T.LAYOUT | T.RESHAPE | T.FP16),
    # Matrix products
    "Attention": Row(T.PRODUCT | T.ATTENTION | T.OPSET_23 | T.FP16, fusion="attention"),
    "Conv": Row(T.PRODUCT | T.FP16),
    "ConvTranspose": Row(T.PRODUCT | T.FP16),
    "Einsum": Row(T.PRODUCT | T.FP16),
    "GRU": Row(T.PRODUCT | T.FP16),
    "Gemm": Row(T.PRODUCT | T.FP16),
    "GroupQueryAttention": Row(T.PRODUCT | T.ATTENTION | T.FP16, fusion="attention"),
    "LSTM": Row(T.PRODUCT | T.FP16),
    "MatMul": Row(T.PRODUCT | T.FP16),
    "MultiHeadAttention": Row(T.PRODUCT | T.ATTENTION | T.FP16, fusion="attention"),
    "RNN": Row(T.PRODUCT | T.FP16),
    # Normalization
    "BatchNormalization": Row(T.FP16),
    "GroupNormalization": Row(T.NORM | T.FP16),
    "InstanceNormalization": Row(T.NORM | T.FP16),
    "LRN": Row(T.FP16),
    "LayerNormalization": Row(T.NORM | T.TRAILING_AXES | T.FP16, fusion="layer_norm"),
    "LogSoftmax": Row(T.LOGARITHMIC | T.FP16),
    "LpNormalization": Row(T.NORM | T.FP16),
    "RMSNormalization": Row(T.NORM | T.TRAILING_AXES | T.OPSET_23 | T.FP16, fusion="rms_norm"),
    "SimplifiedLayerNormalization": Row(T.NORM | T.FP16),
    "SkipLayerNormalization": Row(T.NORM | T.FP16, fusion="layer_norm"),
    "SkipSimplifiedLayerNormalization": Row(T.NORM | T.FP16),
    "Softmax": Row(T.BOUNDED | T.FP16),
    # Random numbers
    "Bernoulli": Row(T.RANDOM),
    "Multinomial": Row(T.RANDOM),
    "RandomNormal": Row(T.RANDOM),
    "RandomNormalLike": Row(T.RANDOM),
    "RandomUniform": Row(T.RANDOM),
    "RandomUniformLike": Row(T.RANDOM),
    # Others
    "AveragePool": Row(T.FP16),
    "Det": Row(T.OVERFLOWING),
    "GlobalAveragePool": Row(T.FP16),
    "GlobalMaxPool": Row(T.FP16),
    "MaxPool": Row(T.FP16),
    "Resize": Row(T.FP16),
    "RotaryEmbedding": Row(T.OPSET_23 | T.FP16, fusion="rotary_embedding"),
    "TreeEnsemble": Row(T(0), fusion="tree_kernel"),
    "TreeEnsembleRegressor": Row(T(0), fusion="tree_kernel"),
}


def having(trait: Trait) -> frozenset[str]:
    """The operators with `trait`, or with any of several joined by `|`."""
    return frozenset(op for op, row in OPERATORS.items() if row.traits & trait)


def without_domain(op: str) -> str:
    return op.rpartition(".")[2]


UNARY = having(T.UNARY)
BROADCASTING = having(T.BROADCAST)
ELEMENTWISE = UNARY | BROADCASTING
COMMUTATIVE = having(T.COMMUTATIVE)
REDUCTIONS = having(T.REDUCTION)
LAYOUT = having(T.LAYOUT)
RESHAPES = having(T.RESHAPE)
VIEWS = RESHAPES | {"Transpose"}
REPEATS = having(T.REPEAT)
PRODUCTS = having(T.PRODUCT)
ATTENTIONS = having(T.ATTENTION)
NORMS = having(T.NORM)
TRAILING_AXES_NORMS = having(T.TRAILING_AXES)
RANDOM_OPS = having(T.RANDOM)
FUSED_OPSET_OPS = having(T.OPSET_23)
FUSIONS = {op: row.fusion for op, row in OPERATORS.items() if row.fusion}
