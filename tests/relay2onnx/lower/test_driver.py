import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from irsource.frontend import ReadOptions
from relay2onnx.lower import unsupported
from relay2onnx.read import read
from tests.support.relay_programs import convert

GROWING_LOOP = """
def @main(%x: Tensor[(2), float32], %n: int32) {
  %0 = (
    let %loop = fn (%i: int32, %all: Tensor[(?), float32]) {
      if (less(%i, %n)) {
        %loop(add(%i, 1), concatenate((%all, multiply(%x, cast(%i, dtype="float32")))))
      } else {
        (%i, %all)
      }
    };
    %loop
  );
  %0(0, %x)
}
"""
MANY_FAULTS = """
def @main(%x: Tensor[(2), float32], %c: bool) {
  %0 = levitate(%x);
  %1 = sum(%0, axes=[0]);
  %2 = take(%x, 0, mode="raise");
  %3 = if (%1) { vanish(%x) } else { %x };
  (%2, if (%c) { %3 } else { reverse(%x, axis=3) })
}
"""


@pytest.mark.parametrize(("flag", "expected"), [(True, [1, 2]), (False, [1, 2, -1, -2])])
def test_branches_may_differ_in_size(flag, expected):
    model = convert("""
        def @main(%x: Tensor[(2), float32], %c: bool) {
          if (%c) { %x } else { concatenate((%x, negative(%x))) }
        }
    """)
    assert model(np.float32([1, 2]), flag).tolist() == expected


@pytest.mark.parametrize(("turns", "expected"), [(0, [1, 2]), (3, [1, 2, 0, 0, 1, 2, 2, 4])])
def test_tail_recursion_with_a_growing_variable(turns, expected):
    count, gathered = convert(GROWING_LOOP)(np.float32([1, 2]), np.int32(turns))
    assert (count, gathered.tolist()) == (turns, expected)


def test_one_run_lists_every_problem_with_its_line():
    with pytest.raises(SourceError) as caught:
        convert(MANY_FAULTS)
    found = {problem.span.line: problem.message for problem in caught.value.diagnostics}
    assert found == {
        3: "the operator `levitate` is not supported",
        4: "`sum`: unknown argument `axes`",
        5: "`take`: `mode` must be one of 'clip', 'wrap', 'fast', but is 'raise'",
        6: "the operator `vanish` is not supported",
        7: "`reverse`: axis 3 is out of range for rank 1",
    }


def test_unsupported_looks_inside_branches(tmp_path):
    path = tmp_path / "model.relay"
    path.write_text(MANY_FAULTS)
    sites = unsupported(read(path, ReadOptions(), Diagnostics()))
    assert [site.op for site in sites] == ["levitate", "vanish"]


@pytest.mark.parametrize("declared", ["Tensor[(3), float32]", "Tensor[(2), int32]", "float32"])
def test_a_declared_type_must_agree(declared):
    with pytest.raises(SourceError, match=r"is Tensor\[\(2\), float32\], but the text declares"):
        convert(f"def @main(%x: Tensor[(2), float32]) {{ exp(%x) /* ty={declared} */ }}")


def test_a_declared_size_is_kept_where_inference_has_none():
    model = convert("""
        def @main(%x: Tensor[(9), float32]) {
          argwhere(%x) /* ty=Tensor[(5, 1), int32] */
        }
    """)
    assert model.session.get_outputs()[0].shape == [5, 1]


EDITED = "def @main(%x: Tensor[({}, 4, 1), float32], %w: Tensor[(3, 4), float32]) {}"


@pytest.mark.parametrize("size", ["?", "8"])
@pytest.mark.parametrize(
    "body",
    [
        "{ exp(%x) /* ty=Tensor[(1, 4, 1), float32] */ }",
        "{ reshape(%x, newshape=[1, 4]) }",
        "{ nn.dense(nn.relu(reshape(%x, newshape=[1, -1])), %w, units=3) }",
    ],
)
def test_an_input_type_edited_by_hand_is_refused(size, body):
    convert(EDITED.format(1, body))
    with pytest.raises(SourceError, match="dynamic instead, as in --input-shape"):
        convert(EDITED.format(size, body))


def test_a_scalar_reshaped_for_a_dense_layer_is_no_edit():
    body = "nn.dense(reshape(%x, newshape=[1, 1]), %w)"
    model = convert(f"def @main(%x: float32, %w: Tensor[(1, 1), float32]) {{ {body} }}")
    assert model(np.float32(2), np.float32([[3]])) == 6


@pytest.mark.parametrize("shape", ["[-1, 4]", "[0, -1]"])
def test_a_reshape_that_follows_a_flexible_batch_is_no_edit(shape):
    model = convert(EDITED.format("?", f"{{ nn.dense(reshape(%x, newshape={shape}), %w) }}"))
    assert model(np.ones((2, 4, 1), np.float32), np.ones((3, 4), np.float32)).sum() == 24


def test_a_parameter_typed_by_its_use_keeps_its_place():
    model = convert("""
        def @main(%w, %x: Tensor[(1, 3), float32]) { nn.dense(%x, %w, units=2) }
    """)
    assert [(found.name, found.shape) for found in model.session.get_inputs()] == [
        ("w", [2, 3]),
        ("x", [1, 3]),
    ]


def test_a_field_beyond_the_tuple_is_refused():
    with pytest.raises(SourceError, match="field"):
        convert("""
            def @main(%x: Tensor[(4), float32]) {
              %0 = split(%x, indices_or_sections=2);
              %0.2
            }
        """)
