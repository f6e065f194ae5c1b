"""The types of the dictionaries that the public functions return. The manual explains each key."""

from typing import Any, NotRequired, TypedDict

# A flexible size is None, or in an ONNX model its name.
Shape = list[int | str | None]


class Place(TypedDict):
    file: str | None
    line: int | None
    column: int | None


class OperatorPlace(Place):
    op: str


class Input(TypedDict):
    name: str
    kind: str
    dtype: str
    shape: Shape
    default_shape: NotRequired[list[int]]
    ranges: NotRequired[list[list[int | None]]]
    enumerated_shapes: NotRequired[list[list[int]]]
    free_axes: NotRequired[list[dict[str, Any]]]
    default_value: NotRequired[float | str]
    color: NotRequired[str]
    description: NotRequired[str]
    feature: NotRequired[bool]
    strict: NotRequired[bool]
    keys: NotRequired[list[str | int]]
    categories: NotRequired[list[str | int]]


class Output(TypedDict):
    name: str
    dtype: str | None
    shape: Shape | None
    kind: NotRequired[str]
    color: NotRequired[str]
    description: NotRequired[str]
    labels: NotRequired[list[str]]


class State(TypedDict):
    input: str
    output: str


class Axis(TypedDict):
    input: str
    axis: int


class DynamicSize(TypedDict):
    name: str
    kind: str
    axes: list[Axis]
    source_size: int
    least: int
    most: int | None
    step: int
    padding: dict[str, float]
    row_by_row: bool


class WeightForm(TypedDict):
    form: str
    count: int
    bytes: int
    packed_on: list[str]


class Weights(TypedDict):
    count: int
    bytes: int
    forms: list[WeightForm]
    missing: list[str]


class SourceValue(OperatorPlace):
    name: str
    dtype: str | None
    shape: Shape | None
    text: str | None


class Made(TypedDict):
    """How an ONNX model was made."""

    producer: str
    opset: int | None
    options: dict[str, Any] | None
    all_options_recorded: bool
    random_weights: bool
    snr_db: dict[str, float]


class Inspection(TypedDict):
    """What `ir2onnx.inspect` returns."""

    format: str
    model_type: str
    function: str
    functions: list[str]
    inputs: list[Input]
    freeable: list[DynamicSize]
    outputs: list[Output]
    states: list[State]
    labels: list[str | int]
    about: dict[str, str]
    operators: dict[str, int]
    weights: Weights
    unsupported: list[OperatorPlace]
    unchecked: list[OperatorPlace]
    values: NotRequired[list[SourceValue]]
    made: NotRequired[Made]


class OutputComparison(TypedDict):
    name: str
    ok: bool
    problem: str | None
    within_rounding: bool
    compared: int
    max_abs_error: float
    max_rel_error: float
    snr_db: float
    nan: int
    inf: int
    expected_nan: int
    expected_inf: int
    rtol: float | None
    atol: float | None
    min_snr: float | None


class ParityRun(TypedDict):
    label: str
    ok: bool
    problem: str | None
    input_shapes: dict[str, list[int]]
    outputs: list[OutputComparison]


class Divergence(Place):
    blame: str
    message: str
    hint: str | None
    value: str | None
    op: str | None
    rule: str | None
    weight: str | None


class ParityReport(TypedDict):
    """What `ir2onnx.Report.to_dict` returns."""

    ok: bool
    source: str
    model: str | None
    provider: str
    precision: str
    reference: str
    runs: list[ParityRun]
    unchecked: list[OperatorPlace]
    problems: list[str]
    divergence: Divergence | None
