"""The record in which a target states its choices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxgen.analysis.cells import Cell
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Graph, Node
from onnxgen.options import Precision
from onnxgen.passes.images import BEFORE_ENLARGING
from onnxgen.passes.states.parts import Ports
from onnxgen.passes.weights.matmul_nbits import BlockKernels
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Rule
from onnxgen.targets import workarounds
from onnxgen.targets.attention import standard_attention
from onnxgen.targets.opsets import LOST_ON_CPU
from onnxgen.targets.releases import OLDEST, Release

# Each inner list runs to a fixed point, followed by CSE, before the next one starts.
Rounds = Sequence[Sequence[Rule]]


@dataclass(frozen=True, kw_only=True)
class Backend:
    """What one target adds to the stages of `pipeline.py`, in the order in which they use it."""

    default_precision: Precision = "fp32"
    # Without one, a model has the working opset, or that which its fused operators need.
    default_opset: int | None = None
    # Whether a classifier gives the index of a label that is a string.
    indexes_labels: bool = False
    # Whether fp16 inputs and outputs become fp32, and integers int32.
    has_32_bit_interface: bool = False
    # Whether an input that has an initializer can still be fed. Elsewhere it becomes a constant.
    has_optional_inputs: bool = True
    # The oldest release of ONNX Runtime in which the provider runs what this target writes.
    oldest_release: Release = OLDEST
    # Why the provider cannot run Attention, RMSNormalization and RotaryEmbedding, if it cannot.
    lacks_fused_ops: str | None = None
    # Operators whose kernels the provider loses at the opset that those three need.
    lost_kernels: frozenset[str] = LOST_ON_CPU
    # Whether the provider has an LSTM, GRU or RNN kernel for this cell.
    runs_cell: Callable[[Cell], bool] = lambda cell: True
    # Runs before biases and scales are folded into Gemm and Conv.
    before_layers: Rounds = ()
    # Runs before convolutions are calibrated, after which no rule can take work from them.
    before_calibration: Rounds = (BEFORE_ENLARGING,)
    # Runs on the attention pseudo-op, whose projections are single nodes by then.
    before_attention: Rounds = ()
    # Runs on attention over split states.
    cache_kernels: Callable[[Ports], Rounds] = lambda ports: []
    # The kernels for attention, best first: at opset 23, and where the model must stay below it.
    attention_kernels: Sequence[Rule] = (standard_attention,)
    attention_kernels_before_23: Sequence[Rule] = ()
    # The kernels for tree ensembles. Those that they leave become standard operators.
    tree_kernels: Sequence[Rule] = ()
    # Rewrites that only pay on this provider.
    tuning: Rounds = ()
    runs_int8: bool = True
    # Whether one of `attention_kernels` multiplies this node's queries and keys in int8.
    runs_int8_scores: Callable[[Node], bool] = lambda node: False
    # Whether quantized layers go to integer kernels without --quantize int8.
    keeps_layers_quantized: bool = False
    # Whether every constant is stored as the tensor that its user reads.
    has_plain_initializers: bool = False
    # The kernels that compute with packed weights, if the provider has them.
    block_kernels: BlockKernels | None = None
    # Whether an embedding may be read as it is stored, with the rows expanded at run time.
    gathers_stored_rows: bool = True
    # Fusions that must see the final element types.
    late_fusions: Rounds = ()
    # Avoids the faults of ONNX Runtime's CPU kernels.
    workarounds: Sequence[Rule] = tuple(workarounds.RULES)
    # Replaces what the provider has no kernel for, also under --no-optimize.
    legalization: Sequence[Rule] = ()
    # Runs when no pseudo-op is left, for what must see the whole of their decompositions.
    after_legalization: Callable[[Rewriter], object] = lambda rewriter: None
    # The provider's name in a warning, if it is not that of the target.
    provider: str | None = None
    # The nodes that the provider will still leave to the CPU, each with the reason.
    fallbacks: Callable[[Graph], list[tuple[Node, str]]] = lambda graph: []
    # Warns of nodes that the provider takes, but may compute wrongly.
    warn_of_hazards: Callable[[Builder], None] = lambda b: None
    # Whether the weights stay inside the model file, up to the limit of protobuf.
    prefers_one_file: bool = False
    # Whether the metadata is also written beside the model, as MODEL.onnx.json.
    has_metadata_file: bool = False

    def packs(self, form: str) -> bool:
        """Whether there are kernels for weights of this form, as `inspect` names it."""
        return bool(self.block_kernels) and form.removeprefix("4-bit ") in ("affine", "blockwise")
