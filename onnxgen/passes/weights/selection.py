"""Chooses the kernel for each product and look-up with a constant weight."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

from onnxgen.analysis.view_tracing import trace
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.passes.weights import embeddings, outliers, to_int8
from onnxgen.passes.weights.bit_planes import BitPlanes
from onnxgen.passes.weights.blocks import BlockStore, block_size, obstacle
from onnxgen.passes.weights.matmul_nbits import BlockKernels, block_product
from onnxgen.passes.weights.matrices import Layer, Matrix, code_bits, layer_of, matrix_of
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Declined, Outcome, Rule, rule
from onnxgen.semantics.compression import COMPRESSED
from onnxgen.semantics.operators import ATTENTIONS, without_domain

# Up to this many rows, a product waits for its weights to be read rather than for arithmetic.
FEW_ROWS = 8
# The CPU's exact 8-bit kernel expands its weight at each run, which takes as long as 130 rows do.
MANY_ROWS = 1024
LEAST_VOCABULARY = 1000
_CACHE_WRITES = {"CacheWrite", "GroupQueryAttention", "ScatterND", "TensorScatter"}


def is_decoder(graph: Graph) -> bool:
    """Whether the model looks like it generates tokens: it fills a cache, or scores its vocabulary.

    Such a model mostly runs on one row, and has outlier channels that need short int8 blocks.
    """
    nodes = [node for node in graph.walk() if not node.output.is_constant]
    tables = {
        node[0].shape[0] for node in nodes if node.op == "Gather" and embeddings.is_embedding(node)
    }
    widths = {node.output.dims[-1] for node in nodes if node.op == "Gemm"}
    has_vocabulary = any(size >= LEAST_VOCABULARY and size in widths for size in tables)
    return has_vocabulary or any(without_domain(node.op) in _CACHE_WRITES for node in nodes)


def _is_compressed(weight: Value) -> bool:
    if not weight.is_constant:
        return False
    while weight.node and weight.node.op not in COMPRESSED and weight.node.operands:
        weight = weight.node[1 if weight.node.op == "Where" else 0]
    return weight.node is not None and weight.node.op in COMPRESSED


def _peers(b: Builder, node: Node, matrix: Matrix) -> list[Matrix]:
    """The weights of the products that read the input of `node`, if it may have outliers."""
    made = trace(node[0]).base.node
    if made and without_domain(made.op) in {*ATTENTIONS, "Loop"}:  # A Loop may attend again.
        return []
    products = (user for user in node[0].users if user.op == node.op and user[0] is node[0])
    found = (layer.matrix for user in products if (layer := layer_of(b, user)))
    return [peer for peer in found if peer.shape[1] == matrix.shape[1]]


class KernelChoice:
    """Which kernel suits a layer, given those that the target has."""

    def __init__(self, graph: Graph, kernels: BlockKernels | None) -> None:
        self._has_blocks = kernels is not None
        self._is_decoder = is_decoder(graph)

    def reads_weights_mostly(self, layer: Layer) -> bool:
        # Whisper's decoder also projects all the frames of the encoder.
        is_decoding = self._is_decoder and not d.at_least(layer.rows, MANY_ROWS)
        return is_decoding or d.at_most(layer.rows, FEW_ROWS)

    def int8_kernel(self, layer: Layer) -> Literal["blocks", "rows"] | None:
        """What the input is quantized by: short blocks, whole rows, or nothing if neither pays."""
        matrix = layer.matrix
        bits = None if obstacle(matrix) else code_bits(matrix.source)
        is_large = to_int8.pays((len(matrix.outputs), matrix.shape[1]))
        # On many rows the kernel for whole rows is over twice as fast.
        suits_blocks = self.reads_weights_mostly(layer) and block_size(matrix.shape[1])
        if self._has_blocks and (bits == 4 or (suits_blocks and (bits or is_large))):
            return "blocks"
        return "rows" if is_large else None


class Selection:
    """The state that the rules share: which tensors have been stored in which form."""

    def __init__(
        self, graph: Graph, kernels: BlockKernels | None, int8: bool, planes: BitPlanes
    ) -> None:
        self.kernels, self.int8 = kernels, int8
        self.choice = KernelChoice(graph, kernels)
        self.blocks = BlockStore(short_blocks=int8)
        self.integers = to_int8.IntegerStore(for_onnx_runtime=kernels is not None)
        self.planes = planes
        self.looked_up: set[Value] = set()

    def select_products(self, rewriter: Rewriter) -> None:
        @rule("Gemm", "MatMul", fusion="packed_weight")
        def pack_product(b: Builder, node: Node) -> Outcome:
            is_exact = node.stays_float or not self.int8
            layer = layer_of(b, node) if is_exact and _is_compressed(node[1]) else None
            return self._packed(b, layer) if layer else None

        @rule("Conv", "ConvTranspose", fusion="packed_weight")
        def report_convolution(b: Builder, node: Node) -> Outcome:
            if not _is_compressed(node[1]):
                return None
            return Declined("only a 1x1 convolution can be a packed product, and only if it pays")

        @rule("Gemm", "MatMul", fusion="int8_product")
        def quantize_product(b: Builder, node: Node) -> Outcome:
            layer = None if node.stays_float else layer_of(b, node)
            return self._quantized(b, node, layer) if layer else None

        rules: list[Rule] = [quantize_product] if self.int8 else []
        if self.kernels:
            rules += [pack_product, report_convolution]
        if rules:
            rewriter.run(rules, required=self.int8)

    def select_lookups(self, rewriter: Rewriter, keeps_tables: bool) -> None:
        """Choose how each embedding is read.

        This runs after the products, so that a table that the head shares has one stored form.
        """

        @rule("Gather")
        def look_up_stored_rows(b: Builder, node: Node) -> Value | None:
            matrix = matrix_of(b, node[0], False) if embeddings.is_embedding(node) else None
            if matrix is None:
                return None
            rows = self._shared_rows(b, node, matrix)
            if rows is None and keeps_tables:
                rows = embeddings.rows_of_stored(b, node[0], node[1], self.planes)
                if rows and _is_compressed(node[0]):
                    self.looked_up.add(matrix.source)
            return rows and b.cast(rows, node.output.dtype)

        rewriter.run([look_up_stored_rows], required=self.int8)

    def _packed(self, b: Builder, layer: Layer) -> Value | Declined:
        """The exact product with the source's own codes."""
        assert self.kernels is not None
        if reason := obstacle(layer.matrix):
            return Declined(reason)
        planes = 1
        if code_bits(layer.matrix.source) == 8 and not self.kernels.is_fast_at_8_bits:
            if self.choice.reads_weights_mostly(layer):
                planes = 2  # Two 4-bit products take an eighth of the time of one 8-bit product.
            elif not d.at_least(layer.rows, MANY_ROWS):
                return Declined("the exact 8-bit kernel would be up to twice as slow as fp32")
        blocks = self.blocks.blocks(b, layer.matrix, planes)
        return block_product(b, layer, blocks, self.kernels, int8_activations=False)

    def _quantized(self, b: Builder, node: Node, layer: Layer) -> Value | Declined:
        """The product with int8 activations."""
        matrix, kernel = layer.matrix, self.choice.int8_kernel(layer)
        if kernel is None:
            return Declined("the weight is too small to pay for quantizing the input")
        if kernel == "blocks" and obstacle(matrix):  # We round it, in a basis that suits outliers.
            return self._in_blocks(b, layer, _peers(b, node, matrix))
        in_blocks = kernel == "blocks"
        if (channels := outliers.outlier_channels(layer)) is not None:
            product = partial(self._in_blocks if in_blocks else self.integers.product, b)
            return outliers.with_exact_channels(b, layer, channels, product)
        if in_blocks:
            return self._in_blocks(b, layer)
        return self.integers.product(b, layer, node.calibration)

    def _in_blocks(self, b: Builder, layer: Layer, peers: Sequence[Matrix] = ()) -> Value:
        assert self.kernels is not None
        blocks = self.blocks.blocks(b, layer.matrix, peers=peers)
        return block_product(b, layer, blocks, self.kernels, int8_activations=True)

    def _shared_rows(self, b: Builder, node: Node, matrix: Matrix) -> Value | None:
        """The rows, from the form that a product stored or that the gather kernel can read."""
        if matrix.input_factors or not embeddings.is_only_looked_up(node[0]):
            return None
        if self.kernels and (self.blocks.holds(matrix) or not obstacle(matrix)):
            blocks = self.blocks.blocks(b, matrix)
            rows = embeddings.rows_of_blocks(b, blocks, node[1], self.kernels.gathers)
            with b.exact_types():  # The source rounds its weights.
                return rows if matrix.output_factors else b.cast(rows, matrix.source.dtype)
        return self.integers.rows(b, matrix, node[1])
