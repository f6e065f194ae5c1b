"""Prints a sketch as MIL or as Relay."""

import numpy as np

from tests.support.mil_programs import element_of, literal

MIL_NAMES = {
    "div": "real_div",
    "mean": "reduce_mean",
    "sum": "reduce_sum",
    "max": "reduce_max",
    "not": "logical_not",
}
RELAY_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "pow": "power",
    "relu": "nn.relu",
    "identity": "copy",
    "select": "where",
    "not": "logical_not",
}


def _sizes(tensor):
    return ", ".join(str(size) if isinstance(size, int) else "?" for size in tensor.dims)


def _mil_variables(tensors):
    return ", ".join(
        f"tensor<{element_of(np.empty(0, t.dtype))}, [{_sizes(t)}]> {t.name}" for t in tensors
    )


def _names(tensors, mark=""):
    return ", ".join(mark + tensor.name for tensor in tensors)


def _mil_arguments(statement):
    """The operator, the names of its operands, and its constant arguments."""
    op, a, x, result = statement.op, statement.attrs, statement.operands[0], statement.results[0]
    number = x.dtype.type
    match op:
        case "cast":
            return op, "x", {"dtype": element_of(np.empty(0, result.dtype))}
        case "clip":
            return op, "x", {"alpha": number(a["low"]), "beta": number(a["high"])}
        case "rsqrt":
            return op, "x", {"epsilon": number(0)}
        case "select":
            return op, "cond a b", {}
        case "mean" | "sum" | "max":
            return MIL_NAMES[op], "x", {"axes": a["axes"], "keep_dims": a["keep"]}
        case "reshape_to":
            return "reshape", "x shape", {}
        case "unsqueeze":
            return "expand_dims", "x", {"axes": [a["axis"]]}
        case "ones":
            return "fill", "shape", {"value": result.dtype.type(1)}
        case "tile":
            return op, "x", {"reps": a["counts"]}
        case "reverse":
            return op, "x", {"axes": [a["axis"]]}
        case "gather":
            return op, "x indices", a
        case "slice":
            whole = [axis != a["axis"] for axis in range(x.rank)]
            bounds = {"begin": [a["start"]] * x.rank, "end": [a["stop"]] * x.rank}
            stride = [1 if is_whole else a["step"] for is_whole in whole]
            masks = {"begin_mask": whole, "end_mask": whole}
            return "slice_by_index", "x", {**bounds, "stride": stride, **masks}
        case "cut":
            return "slice_by_index", "x end", {"begin": [0] * x.rank}
        case "split":
            return op, "x", {**a, "num_splits": len(statement.results)}
        case "pad":
            pads = [amount for pair in a["pads"] for amount in pair]
            return op, "x", {"pad": pads, "mode": "constant", "constant_val": number(a["value"])}
        case "matmul":
            return op, "x y", {"transpose_y": a["transposed"]}
        case "linear":
            return op, "x weight bias", {}
        case "layer_norm":
            return op, "x gamma beta", {"axes": [a["axis"]], "epsilon": number(1e-3)}
        case "batch_norm":
            return op, "x gamma beta mean variance", {"epsilon": number(1e-3)}
        case "conv" | "conv_transpose":
            window = {"strides": [a["stride"]] * 2, "pad_type": "custom", "pad": [a["pad"]] * 4}
            return op, "x weight", {**window, "groups": a["groups"]}
        case "max_pool":
            return op, "x", {"kernel_sizes": [2, 2], "strides": [1, 1], "pad_type": "valid"}
        case "avg_pool":
            return op, "x", {"kernel_sizes": [2, 2], "strides": [2, 2], "pad_type": "valid"}
        case "upsample":
            return "upsample_bilinear", "x", {"scale_factor_height": 2, "scale_factor_width": 2}
        case "scaled_dot_product_attention":
            return op, "query key value attn_mask", {}
    return MIL_NAMES.get(op, op), "x y", a


def _mil_block(block):
    statements = "".join(map(_mil_statement, block.statements))
    return f"({_mil_variables(block.parameters)}) {{\n{statements}}} -> ({_names(block.results)})"


def _mil_statement(statement):
    operands, attrs = statement.operands, statement.attrs
    match statement.op:
        case "concat":
            call = f"concat(values = ({_names(operands)}), axis = {literal(attrs['axis'])})"
        case "branch":
            call = f"cond(pred = {_names(operands)}) {' '.join(map(_mil_block, attrs['blocks']))}"
        case "loop":
            blocks = " ".join(map(_mil_block, attrs["blocks"]))
            call = f"while_loop(loop_vars = ({_names(operands)})) {blocks}"
        case _:
            op, names, constants = _mil_arguments(statement)
            arguments = [f"{n} = {t.name}" for n, t in zip(names.split(), operands, strict=False)]
            arguments += [f"{name} = {literal(value)}" for name, value in constants.items()]
            call = f"{op}({', '.join(arguments)})"
    return f"{_mil_variables(statement.results)} = {call};\n"


def mil_text(sketch):
    constants = "".join(
        f"{_mil_variables([tensor])} = const()[val = {literal(array)}];\n"
        for tensor, array in sketch.constants.items()
    )
    body = constants + "".join(map(_mil_statement, sketch.main.statements))
    header = f"program(1.3)\n{{\nfunc main<ios18>({_mil_variables(sketch.inputs)})"
    return f"{header} {{\n{body}}} -> ({_names(sketch.main.results)});\n}}\n"


def _relay_variables(tensors):
    return ", ".join(
        f"%{t.name}: " + (f"Tensor[({_sizes(t)}), {t.dtype}]" if t.rank else str(t.dtype))
        for t in tensors
    )


def _relay_call(statement):
    op, a, result = statement.op, statement.attrs, statement.results[0]
    x, operands = statement.operands[0], _names(statement.operands, "%")
    match op:
        case "cast":
            return f'cast({operands}, dtype="{result.dtype}")'
        case "clip":
            return f"clip({operands}, a_min={a['low']}f, a_max={a['high']}f)"
        case "mean" | "sum" | "max":
            return f"{op}({operands}, axis={a['axes']}, keepdims={a['keep']})"
        case "softmax":
            return f"nn.softmax({operands}, axis={a['axis']})"
        case "cumsum" | "reverse":
            return f"{op}({operands}, axis={a['axis']})"
        case "transpose":
            return f"transpose({operands}, axes={a['perm']})"
        case "reshape":
            return f"reshape({operands}, newshape={a['shape']})"
        case "reshape_to":
            return f"dyn.reshape({operands}, newshape=[])"
        case "unsqueeze":
            return f"expand_dims({operands}, axis={a['axis']})"
        case "expand":
            return f"dyn.broadcast_to({operands}, shape=None)"
        case "shape":
            return f'shape_of({operands}, dtype="int32")'
        case "tile":
            return f"tile({operands}, reps={a['counts']})"
        case "gather":
            return f"take({operands}, axis={a['axis']})"
        case "slice":
            bounds = f"begin=[{a['start']}], end=[{a['stop']}], strides=[{a['step']}]"
            return f"strided_slice({operands}, {bounds}, axes=[{a['axis']}])"
        case "cut":
            zeros, ones = (f'{k}(shape=[{x.rank}], dtype="int32")' for k in ("zeros", "ones"))
            return f"dyn.strided_slice(%{x.name}, {zeros}, %{statement.operands[1].name}, {ones})"
        case "split":
            return (
                f"split({operands}, indices_or_sections={len(statement.results)}, axis={a['axis']})"
            )
        case "concat":
            return f"concatenate(({operands},), axis={a['axis']})"
        case "pad":
            return f"nn.pad({operands}, {a['value']}f, pad_width={a['pads']})"
        case "matmul":
            name = "nn.batch_matmul" if x.rank == 3 else "nn.matmul"
            return f"{name}({operands}, transpose_b={a['transposed']})"
        case "linear":
            return f"nn.dense({operands}, units=None)"
        case "layer_norm":
            return f"nn.layer_norm({operands}, axis={a['axis']}, epsilon=0.001f)"
        case "batch_norm":
            return f"nn.batch_norm({operands}, epsilon=0.001f).0"
        case "conv" | "conv_transpose":
            window = f"strides={[a['stride']] * 2}, padding={[a['pad']] * 4}, groups={a['groups']}"
            layouts = "".join(f', {name}="{layout}"' for name, layout in a["layouts"].items())
            return f"nn.{op.replace('conv', 'conv2d')}({operands}, {window}{layouts})"
        case "max_pool":
            return f"nn.max_pool2d({operands}, pool_size=[2, 2])"
        case "avg_pool":
            return f"nn.avg_pool2d({operands}, pool_size=[2, 2], strides=[2, 2])"
        case "upsample":
            return f"nn.upsampling({operands}, scale_h=2f, scale_w=2f)"
        case "layout_transform":
            return f'{op}({operands}, src_layout="{a["source"]}", dst_layout="{a["target"]}")'
        case "branch":
            first, second = (_relay_block(k, _names(k.results, "%")) for k in a["blocks"])
            return f"if ({operands}) {first} else {second}"
        case "loop":
            return f"({_relay_loop(f'%loop_{result.name}', *a['blocks'])})({operands})"
    return f"{RELAY_NAMES.get(op, op)}({operands})"


def _relay_loop(name, condition, body):
    """Both blocks have the same parameters."""
    again = _relay_block(body, f"{name}({_names(body.results, '%')})")
    done = f"{{ ({_names(body.parameters, '%')}) }}"
    step = _relay_block(condition, f"if ({_names(condition.results, '%')}) {again} else {done}")
    return f"let {name} = fn ({_relay_variables(body.parameters)}) {step};\n{name}"


def _relay_statement(statement):
    call, results = _relay_call(statement), statement.results
    if len(results) == 1:
        return f"let {_relay_variables(results)} = {call};\n"
    whole = f"%all_{results[0].name}"
    parts = (f"let {_relay_variables([t])} = {whole}.{i};\n" for i, t in enumerate(results))
    return f"let {whole} = {call};\n{''.join(parts)}"


def _relay_block(block, result):
    return f"{{\n{''.join(map(_relay_statement, block.statements))}{result}\n}}"


def relay_text(sketch):
    """The constants are parameters, to be bound from a file of weights."""
    parameters = _relay_variables([*sketch.inputs, *sketch.constants])
    body = _relay_block(sketch.main, f"({_names(sketch.main.results, '%')},)")
    return f'#[version = "0.0.5"]\ndef @main({parameters}) {body}\n'
