"""How conversion scales with weights and with operators: python -m benchmarks.conversion"""

from __future__ import annotations

import argparse
import os
import shutil
import struct
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import IR2ONNX, cost_of, typical

ROUNDS = 3
TOKENS, HEADS = 16, 4
COPY = "import shutil, sys; shutil.copyfile(*sys.argv[1:])"


class Transformer:
    """Writes a compiled Core ML model of attention blocks with fp16 weights."""

    def __init__(self, folder: Path, blocks: int, width: int) -> None:
        self.width, self.lines = width, []
        (folder / "weights").mkdir(parents=True)
        with (folder / "weights/weight.bin").open("wb") as self.blobs:
            self.blobs.write(struct.pack("<II56x", 4 * blocks, 2))
            x = "x"
            for _ in range(blocks):
                x = self.block(x)
        header = f"func main<ios18>(tensor<fp16, [1, {TOKENS}, {width}]> x)"
        body = "\n".join(self.lines)
        (folder / "model.mil").write_text(f"program(1.3) {{ {header} {{\n{body}\n}} -> ({x}); }}")

    def add(self, shape: list[int], call: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"tensor<fp16, {shape}> {name} = {call};")
        return name

    def linear(self, x: str) -> str:
        size, offset = 2 * self.width**2, self.blobs.tell()
        self.blobs.write(struct.pack("<IIQQ40x", 0xDEADBEEF, 1, size, offset + 64))
        row = bytes(byte & 0x1F for byte in os.urandom(2 * self.width))
        self.blobs.writelines([row] * self.width)
        blob = (
            f'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64({offset}))'
        )
        weight = f"tensor<fp16, {[self.width] * 2}>({blob})"
        return self.add([1, TOKENS, self.width], f"linear(weight = {weight}, x = {x})")

    def block(self, x: str) -> str:
        whole, depth = [1, TOKENS, self.width], self.width // HEADS
        split, swapped = [1, TOKENS, HEADS, depth], [1, HEADS, TOKENS, depth]
        swap = "perm = tensor<int32, [4]>([0, 2, 1, 3])"
        normed = self.add(whole, f"layer_norm(axes = tensor<int32, [1]>([-1]), x = {x})")
        heads = []
        for _ in "qkv":
            y = self.add(
                split, f"reshape(shape = tensor<int32, [4]>({split}), x = {self.linear(normed)})"
            )
            heads.append(self.add(swapped, f"transpose({swap}, x = {y})"))
        q, k, v = heads
        y = self.add(swapped, f"scaled_dot_product_attention(query = {q}, key = {k}, value = {v})")
        y = self.add(split, f"transpose({swap}, x = {y})")
        y = self.add(whole, f"reshape(shape = tensor<int32, [3]>({whole}), x = {y})")
        return self.add(whole, f"add(x = {x}, y = {self.linear(y)})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.5)
    parser.add_argument("--blocks", type=int, default=100, help="of the shorter long model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch), Path(scratch, "out")
        sizes = {
            "start-up": (1, 16),
            "heavy": (round(options.gigabytes * 1e9 / (8 * 4096**2)), 4096),
            "long": (options.blocks, 16),
            "longer": (10 * options.blocks, 16),
        }
        operators = {name: len(Transformer(folder / name, *sizes[name]).lines) for name in sizes}
        weights = folder / "heavy/weights/weight.bin"
        commands = {name: [*IR2ONNX, "convert", folder / name, "--json", "-o"] for name in sizes}
        commands["copy"] = [sys.executable, "-c", COPY, weights]
        costs = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, command in commands.items():
                out.mkdir()
                os.sync()
                costs[name].append(cost_of(*command, out / "model.onnx"))
                shutil.rmtree(out)
        start, heavy, long, longer, copy = map(typical, costs.values())
        print(f"start-up: {start.seconds:.2f} s, {start.megabytes:.0f} MB")
        print(
            f"{weights.stat().st_size / 1e9:.2f} GB: "
            f"{heavy.seconds:.2f} s, {heavy.megabytes:.0f} MB; "
            f"a copy takes {copy.seconds:.2f} s; "
            f"ratio to copy plus start-up {heavy.seconds / (copy.seconds + start.seconds):.2f}"
        )
        net = (longer.seconds - start.seconds) / (long.seconds - start.seconds)
        print(
            f"{operators['long']} operators: {long.seconds:.2f} s; "
            f"{operators['longer']}: {longer.seconds:.2f} s, {longer.megabytes:.0f} MB; "
            f"ratio {longer.seconds / long.seconds:.1f}, or {net:.1f} without start-up"
        )


if __name__ == "__main__":
    main()
