"""One int4 decoder with SmolLM2-135M's shapes and random weights, written in three forms.

The first is a stateful Core ML model as coremltools writes it. The second is the fastest graph
that we know for ONNX Runtime's CPU provider, built by hand from the same codes and scales. The
third holds those as Q4_0, for llama.cpp.
"""

from __future__ import annotations

import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS, HEADS, GROUPS, WIDTH, FEED_FORWARD = 30, 9, 3, 64, 1536
VOCABULARY, CONTEXT, BLOCK, HIDDEN = 49152, 1024, 32, HEADS * WIDTH
EPSILON, ROTARY_BASE = 2.0**-16, 1e5
OUTPUTS = {"q": HIDDEN, "k": GROUPS * WIDTH, "v": GROUPS * WIDTH, "o": HIDDEN}
OUTPUTS |= {"gate": FEED_FORWARD, "up": FEED_FORWARD, "down": HIDDEN, "table": VOCABULARY}
GGUF_NAMES = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output"}
GGUF_NAMES |= {name: f"ffn_{name}" for name in ("gate", "up", "down")}
ANGLES = np.arange(CONTEXT)[:, None] * ROTARY_BASE ** -np.linspace(0, 1, WIDTH // 2, endpoint=False)
TABLES = [function(ANGLES).astype(np.float16) for function in (np.cos, np.sin)]


def weight(name: str, layer: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two signed 4-bit codes in each byte, and scales that are powers of two and so exact."""
    rows, columns = OUTPUTS[name], FEED_FORWARD if name == "down" else HIDDEN
    random = np.random.default_rng([layer, *name.encode()])
    low, high = random.integers(-7, 8, (2, rows, columns // 2), np.int8).view(np.uint8) & 15
    scales = 2.0 ** random.integers(-9, -7, (rows, columns // BLOCK))
    return low | high << 4, scales.astype(np.float16)


class CoreML:
    """Writes a compiled model. The mask's width says how much of the cache is in use."""

    def __init__(self, folder: Path) -> None:
        self.lines, self.count, self.cache = [], 0, [LAYERS, 1, GROUPS, CONTEXT, WIDTH]
        (folder / "weights").mkdir(parents=True)
        with (folder / "weights/weight.bin").open("wb") as self.blobs:
            self.blobs.write(bytes(64))
            logits = self.network()
            self.blobs.seek(0)
            self.blobs.write(struct.pack("<II", self.count, 2))
        state = f"state<tensor<fp16, {self.cache}>>"
        inputs = "tensor<int32, [1, ?]> input_ids, tensor<fp16, [1, 1, ?, ?]> causal_mask"
        header = f"func main<ios18>({inputs}, {state} keys, {state} values)"
        body = "\n".join(self.lines)
        (folder / "model.mil").write_text(
            f"program(1.3) {{ {header} {{\n{body}\n}} -> ({logits}); }}"
        )

    def op(self, op: str, sizes: list, element: str = "fp16", /, **arguments: object) -> str:
        """A list of integers is a constant, and -1 in `sizes` is flexible."""
        name, shape = f"v{len(self.lines)}", str(sizes).replace("-1", "?")
        listed = ", ".join(
            f"{key} = tensor<int32, [{len(x)}]>({x})" if isinstance(x, list) else f"{key} = {x}"
            for key, x in arguments.items()
        )
        self.lines.append(f"tensor<{element}, {shape}> {name} = {op}({listed});")
        return name

    def blob(self, array: np.ndarray, element: str = "fp16") -> str:
        self.blobs.write(bytes(-self.blobs.tell() % 64))
        offset, code, self.count = (
            self.blobs.tell(),
            {"fp16": 1, "int4": 8}[element],
            self.count + 1,
        )
        self.blobs.write(struct.pack("<IIQQ40x", 0xDEADBEEF, code, array.nbytes, offset + 64))
        self.blobs.write(array.tobytes())
        shape = [len(array), array.shape[1] * (2 if element == "int4" else 1)]
        place = f'path = string("@model_path/weights/weight.bin"), offset = uint64({offset})'
        return f"tensor<{element}, {shape}>(BLOBFILE({place}))"

    def matrix(self, name: str, layer: int = 0) -> str:
        codes, scales = weight(name, layer)
        blobs = {"data": self.blob(codes, "int4"), "scale": self.blob(scales)}
        return self.op("constexpr_blockwise_shift_scale", [len(codes), 2 * codes.shape[1]], **blobs)

    def linear(self, x: str, name: str, layer: int) -> str:
        return self.op("linear", [1, -1, OUTPUTS[name]], x=x, weight=self.matrix(name, layer))

    def integers(self, *entries: int | str) -> str:
        parts = ", ".join(
            e if isinstance(e, str) else f"tensor<int32, [1]>([{e}])" for e in entries
        )
        return self.op("concat", [len(entries)], "int32", values=f"({parts})", axis="int32(0)")

    def norm(self, x: str) -> str:
        squares = self.op("mul", [1, -1, HIDDEN], x=x, y=x)
        mean = self.op("reduce_mean", [1, -1, 1], x=squares, axes=[2], keep_dims="bool(true)")
        root = self.op("rsqrt", [1, -1, 1], x=mean, epsilon=f"fp32({EPSILON.hex()})")
        return self.op("mul", [1, -1, HIDDEN], x=x, y=root)

    def heads(self, x: str, count: int, tables: list[str]) -> str:
        shape, half = [1, count, -1, WIDTH], WIDTH // 2
        x = self.op("reshape", [1, -1, count, WIDTH], x=x, shape=[1, -1, count, WIDTH])
        x = self.op("transpose", shape, x=x, perm=[0, 2, 1, 3])
        if not tables:
            return x
        low, high = (
            self.op(
                "slice_by_size",
                [*shape[:3], half],
                x=x,
                begin=[0, 0, 0, at],
                size=[*shape[:3], half],
            )
            for at in (0, half)
        )
        high = self.op("mul", [*shape[:3], half], x=high, y="fp16(-1.0)")
        turned = self.op("concat", shape, values=f"({high}, {low})", axis="int32(3)")
        first, second = (
            self.op("mul", shape, x=a, y=b) for a, b in zip((x, turned), tables, strict=True)
        )
        return self.op("add", shape, x=first, y=second)

    def cached(self, state: str, new: str, layer: int, start: str, end: str) -> str:
        shape = [1, 1, GROUPS, -1, WIDTH]
        new = self.op("expand_dims", shape, x=new, axes=[0])
        begin, stop = (
            self.integers(layer, 0, 0, start, 0),
            self.integers(layer + 1, 1, GROUPS, end, WIDTH),
        )
        whole = self.op("read_state", self.cache, input=state)
        whole = self.op("slice_update", self.cache, x=whole, update=new, begin=begin, end=stop)
        self.lines.append(f"write_state(data = {whole}, input = {state});")
        x = self.op("slice_by_index", shape, x=whole, begin=[layer, 0, 0, 0, 0], end=stop)
        x = self.op("reshape", [1, GROUPS, 1, -1, WIDTH], x=x, shape=[1, GROUPS, 1, -1, WIDTH])
        copies = HEADS // GROUPS
        x = self.op("tile", [1, GROUPS, copies, -1, WIDTH], x=x, reps=[1, 1, copies, 1, 1])
        return self.op("reshape", [1, HEADS, -1, WIDTH], x=x, shape=[1, HEADS, -1, WIDTH])

    def network(self) -> str:
        tokens, end = (
            self.op(
                "gather", [1], "int32", x=self.op("shape", [rank], "int32", x=x), indices=[rank - 1]
            )
            for x, rank in (("input_ids", 2), ("causal_mask", 4))
        )
        start, stream = self.op("sub", [1], "int32", x=end, y=tokens), [1, -1, HIDDEN]
        window = {"begin": self.integers(start, 0), "end": self.integers(end, WIDTH)}
        tables = [
            self.op("slice_by_index", [-1, WIDTH], x=self.blob(np.tile(t, 2)), **window)
            for t in TABLES
        ]
        table = self.matrix("table")
        x = self.op("gather", stream, x=table, indices="input_ids")
        for i in range(LAYERS):
            h = self.norm(x)
            q = self.heads(self.linear(h, "q", i), HEADS, tables)
            k = self.heads(self.linear(h, "k", i), GROUPS, tables)
            v = self.heads(self.linear(h, "v", i), GROUPS, [])
            k, v = self.cached("keys", k, i, start, end), self.cached("values", v, i, start, end)
            operands = {"query": q, "key": k, "value": v, "attn_mask": "causal_mask"}
            y = self.op("scaled_dot_product_attention", [1, HEADS, -1, WIDTH], **operands)
            y = self.op("transpose", [1, -1, HEADS, WIDTH], x=y, perm=[0, 2, 1, 3])
            y = self.linear(self.op("reshape", stream, x=y, shape=stream), "o", i)
            x = self.op("add", stream, x=x, y=y)
            h, wide = self.norm(x), [1, -1, FEED_FORWARD]
            gate = self.op("silu", wide, x=self.linear(h, "gate", i))
            y = self.op("mul", wide, x=gate, y=self.linear(h, "up", i))
            x = self.op("add", stream, x=x, y=self.linear(y, "down", i))
        return self.op("linear", [1, -1, VOCABULARY], x=self.norm(x), weight=table)


class ByHand:
    """Writes the ONNX graph. It takes no mask, since it is always causal."""

    def __init__(self, path: Path) -> None:
        self.nodes, self.tensors = [], []
        codes, scales = (self.constant(array) for array in self.blocks("table"))
        rows = self.node(
            "GatherBlockQuantized",
            codes,
            "input_ids",
            scales,
            **self.contrib(quantize_axis=2, block_size=BLOCK),
        )
        x = self.node("Reshape", rows, self.constant(np.array([1, -1, HIDDEN])))
        tables = [self.constant(table.astype(np.float32)) for table in TABLES]
        self.ones, caches = self.constant(np.ones(HIDDEN, np.float32)), []
        for i in range(LAYERS):
            pair = [f"keys_{i}", f"values_{i}"]
            inputs = [self.linear(self.norm(x), i, *"qkv"), "", "", *pair, "last", "total", *tables]
            outputs = [f"attended_{i}", *(f"{name}_out" for name in pair)]
            form = self.contrib(num_heads=HEADS, kv_num_heads=GROUPS, do_rotary=1)
            self.nodes.append(helper.make_node("GroupQueryAttention", inputs, outputs, **form))
            x = self.node("Add", x, self.linear(outputs[0], i, "o"))
            h = self.norm(x)
            gate = self.node("QuickGelu", self.linear(h, i, "gate"), **self.contrib(alpha=1.0))
            y = self.node("Mul", gate, self.linear(h, i, "up"))
            x, caches = self.node("Add", x, self.linear(y, i, "down")), caches + pair
        logits = self.linear(self.norm(x), 0, "table")
        port, cache = helper.make_tensor_value_info, [1, GROUPS, CONTEXT, WIDTH]
        integers = {"input_ids": [1, "tokens"], "last": [1], "total": []}
        inputs = [port(name, TensorProto.INT32, shape) for name, shape in integers.items()]
        inputs += [port(name, TensorProto.FLOAT, cache) for name in caches]
        outputs = [
            port(name, TensorProto.FLOAT, None) for name in [logits, *(f"{c}_out" for c in caches)]
        ]
        graph = helper.make_graph(self.nodes, "by hand", inputs, outputs, self.tensors)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
        onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")

    @staticmethod
    def contrib(**attributes: object) -> dict[str, object]:
        return {"domain": "com.microsoft", **attributes}

    @staticmethod
    def blocks(*names: str, layer: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The kernels take codes with an offset of 8."""
        codes, scales = map(
            np.concatenate, zip(*(weight(name, layer) for name in names), strict=True)
        )
        return (codes ^ 0x88).reshape(len(codes), -1, BLOCK // 2), scales.astype(np.float32)[
            ..., None
        ]

    def constant(self, array: np.ndarray) -> str:
        self.tensors.append(numpy_helper.from_array(array, f"c{len(self.tensors)}"))
        return self.tensors[-1].name

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def norm(self, x: str) -> str:
        return self.node("RMSNormalization", x, self.ones, epsilon=EPSILON)

    def linear(self, x: str, layer: int, *names: str) -> str:
        codes, scales = self.blocks(*names, layer=layer)
        sizes = {"N": len(codes), "K": codes.shape[1] * BLOCK, "bits": 4, "block_size": BLOCK}
        inputs = [x, self.constant(codes), self.constant(scales[..., 0])]
        return self.node("MatMulNBits", *inputs, **self.contrib(accuracy_level=4, **sizes))


def write_gguf(path: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(CONTEXT)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(GROUPS)
    writer.add_rope_freq_base(ROTARY_BASE)
    writer.add_layer_norm_rms_eps(EPSILON)
    matrices, norms = {"token_embd": q4_0("table")}, ["output_norm"]
    for layer in range(LAYERS):
        matrices |= {f"blk.{layer}.{key}": q4_0(name, layer) for name, key in GGUF_NAMES.items()}
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    for name, blocks in matrices.items():
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(HIDDEN, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def q4_0(name: str, layer: int = 0) -> np.ndarray:
    """Each block is its scale and 16 bytes, in which code i shares a byte with code i + 16."""
    pairs, scales = weight(name, layer)
    codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), -1, 2, BLOCK // 2) ^ 8
    blocks = np.dstack([scales[..., None].view(np.uint8), codes[:, :, 0] | codes[:, :, 1] << 4])
    if name in ("q", "k"):  # llama.cpp rotates neighboring channels, not the halves of a head.
        blocks = blocks.reshape(-1, 2, WIDTH // 2, blocks[0].size).swapaxes(1, 2)
    return blocks.reshape(len(pairs), -1)
