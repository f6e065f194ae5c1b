"""Changes a model's inputs and outputs to types that a destination can pass."""

from __future__ import annotations

from irsource.arrays import DType
from onnxgen.analysis.ranges import fits_type
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32, F64, I32, I64, STRING
from onnxgen.passes.precision.to_fp32 import retype_interface
from onnxgen.passes.states.parts import Ports
from onnxgen.semantics.evaluation import contents


def index_labels(ports: Ports) -> dict[str, tuple[str, ...]]:
    """Replace each output that picks a string from a list by its index. Returns those lists."""
    lists = {}
    for name in ports.output_names:
        lookup = ports.output(name).made_by("Gather")
        is_label = lookup and lookup[0].dtype == STRING and lookup[1].made_by("ArgMax")
        if lookup and is_label and (labels := contents(lookup[0])) is not None:
            ports.set_output(name, lookup[1])
            lists[name] = tuple(map(str, labels.flat))
    ports.graph.remove_dead_nodes()
    return lists


def use_32_bits(b: Builder, ports: Ports) -> None:
    """Make fp16 inputs and outputs fp32, and integers int32.

    Doubles stay, since rounding one can send it down another branch of a decision tree. A model
    that computes in doubles keeps int64 too: a feature may be a timestamp, and a label an id.
    """
    results = b.main.outputs
    has_doubles = any(x.dtype == F64 for node in b.main.walk() for x in node.operands)
    kept = [I64] * has_doubles
    retype_interface(b, lambda dtype: dtype if dtype in kept else _in_32_bits(dtype))
    for name, value in zip(ports.output_names, results, strict=True):
        if value.dtype.kind in "iu" and value.dtype not in kept and not fits_type(value, I32):
            site = value.node and value.node.site
            b.diagnostics.warn(
                f"the {value.dtype} output `{name}` becomes int32, "
                "so a value of 2**31 or more would wrap around",
                site.span if site else None,
                hint="if the values can be that large, use --target portable",
            )


def _in_32_bits(dtype: DType) -> DType:
    return F32 if dtype == F16 else I32 if dtype.kind in "iu" else dtype
